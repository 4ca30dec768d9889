#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>

#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/batch.hpp>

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

namespace detail {

/// Whether this batch ended with an update whose step values reach the loggers.
inline bool is_logged_update(const RunContext& run) {
  return run.is_stepping_batch() && run.global_step() % run.options().log_every_n_steps == 0;
}

/// `ThroughputMonitor` with any clock, so that a test can set the time.
template <class Clock>
class ThroughputByClock {
 public:
  static constexpr bool leaves_no_trace = true;  ///< A stop needs no copy of the model on its account.

  void on_train_start() { stretch_ = {}; }
  void on_validation_start() { paused_ = Clock::now(); }
  void on_validation_end() { stretch_.start += Clock::now() - paused_; }

  void on_train_batch_end(RunContext& run, const auto& /*module*/, const auto& /*output*/, const auto& batch) {
    stretch_.batches += 1;
    stretch_.samples += static_cast<double>(batch_size(batch).value_or(0));
    if (!is_logged_update(run)) return;
    const double seconds = std::chrono::duration<double>{Clock::now() - stretch_.start}.count();
    if (seconds <= 0) return;
    run.log("batches_per_sec", stretch_.batches / seconds);
    if (stretch_.samples > 0) run.log("samples_per_sec", stretch_.samples / seconds);
    stretch_ = {};
  }

 private:
  struct Stretch {
    Clock::time_point start = Clock::now();
    double batches = 0;
    double samples = 0;
  };

  Stretch stretch_;
  Clock::time_point paused_{};
};

}  // namespace detail

/// Logs this process's `batches_per_sec` and `samples_per_sec`. Each value covers `log_every_n_steps` updates.
/// Waiting for data counts as training time, and validation does not.
struct ThroughputMonitor : detail::ThroughputByClock<std::chrono::steady_clock> {};

/// Logs this process's `resident_mib` and `peak_resident_mib` every `log_every_n_steps` updates. A GPU adds
/// `device_mib` and `peak_device_mib`, which count what tensors take (from LibTorch 2.9 on).
struct MemoryMonitor {
  void on_train_batch_end(RunContext& run) const;
};

}  // namespace fulmen
