#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/schedule.hpp>

namespace fulmen::optim {

/// The curve that `OneCycleLR` follows within a phase.
enum class AnnealStrategy : std::uint8_t { cos, linear };

/// The options of `OneCycleLR`, with PyTorch's defaults.
struct OneCycleLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;  ///< The curve of each phase.
  PerGroup base_momentum = 0.85;                         ///< The momentum at the highest rate.
  bool cycle_momentum = true;                            ///< Move the momentum, or beta1, against the rate.
  double div_factor = 25;                                ///< The first rate is `max_lr` over this.
  std::optional<Count> epochs{};                         ///< With `steps_per_epoch`, stands in for `total_steps`.
  double final_div_factor = 1e4;                         ///< The last rate is the first over this.
  PerGroup max_lr = 0.0;                                 ///< The highest rate. Required.
  PerGroup max_momentum = 0.95;                          ///< The momentum at both ends.
  double pct_start = 0.3;                                ///< The share of the steps in which the rate rises.
  std::optional<Count> steps_per_epoch{};                ///< See `epochs`.
  bool three_phase = false;                              ///< Fall back to the first rate before going to the last.
  std::optional<Count> total_steps{};                    ///< The length of the cycle.
};

/// Raises the rates to `max_lr`, then lowers them far below where they began. The optimizer's own rates are ignored.
class OneCycleLR {
 public:
  explicit OneCycleLR(OneCycleLROptions options);

  /// Sets the rates and momenta for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

  /// The step at which it ends.
  [[nodiscard]] std::int64_t total_steps() const noexcept { return total_steps_; }

 private:
  static constexpr detail::OptionChecks check{"OneCycleLR"};

  static std::int64_t checked_total_steps(const OneCycleLROptions& options);

  void check_fits(std::int64_t step, std::span<const GroupRates> groups) const;

  // The phase that holds `step`, and how far through it that is.
  [[nodiscard]] std::pair<std::size_t, double> locate(double step) const;

  OneCycleLROptions options_;
  std::int64_t total_steps_;
};

}  // namespace fulmen::optim
