#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>

#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/momentum.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

/// What `LearningRateMonitor` logs besides the rates.
struct LearningRateMonitorOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool log_momentum = false;  ///< Also logs each group's momentum, or Adam's first beta.
};

/// Logs the rate that each update uses, as `lr`. A second optimizer's is `lr-1`, and several groups add `/pg1`, `/pg2`.
class LearningRateMonitor {
 public:
  static constexpr bool needs_gradients = false;  ///< So it also works on an IPU, which keeps them to itself.

  explicit LearningRateMonitor(LearningRateMonitorOptions options = {}) : options_{options} {}

  void on_before_optimizer_step(RunContext& run, const auto& /*module*/, auto& optimizer,
                                std::int64_t optimizer_idx) const {
    auto&& groups = optimizer.param_groups();
    for (std::size_t index = 0; index < std::size(groups); ++index) {
      std::string name = optimizer_idx == 0 ? "lr" : fmt::format("lr-{}", optimizer_idx);
      if (std::size(groups) > 1) name += fmt::format("{}pg{}", run.group_separator(), index + 1);
      run.log(name, detail::group_lr(groups[index]));
      const double* momentum = options_.log_momentum ? detail::group_momentum(groups[index]) : nullptr;
      if (momentum != nullptr) run.log(name + "-momentum", *momentum);
    }
  }

 private:
  LearningRateMonitorOptions options_;
};

}  // namespace fulmen
