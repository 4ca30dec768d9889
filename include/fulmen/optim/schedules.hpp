#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/schedule.hpp>

namespace fulmen::detail {
struct ScheduleLength;
}  // namespace fulmen::detail

namespace fulmen::optim {

// As in PyTorch, the first five multiply the present rate, so a rate that was changed by hand carries on from there.

/// The options of `StepLR`.
struct StepLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double gamma = 0.1;   ///< The factor of each decay.
  Count step_size = 0;  ///< The steps between decays. Required.
};

/// Multiplies the rates by `gamma` every `step_size` steps.
class StepLR {
 public:
  explicit StepLR(StepLROptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  StepLROptions options_;
};

/// The options of `MultiStepLR`.
struct MultiStepLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double gamma = 0.1;                      ///< The factor of each decay.
  std::vector<std::int64_t> milestones{};  ///< The steps that decay, in any order. One listed twice decays twice.
};

/// Multiplies the rates by `gamma` at each milestone.
class MultiStepLR {
 public:
  explicit MultiStepLR(MultiStepLROptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  MultiStepLROptions options_;
};

/// The options of `ExponentialLR`.
struct ExponentialLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double gamma = 0;  ///< The factor of each step. Required.
};

/// Multiplies the rates by `gamma` at every step.
class ExponentialLR {
 public:
  explicit ExponentialLR(ExponentialLROptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  double gamma_;
};

/// The options of `LinearLR`.
struct LinearLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double end_factor = 1;          ///< The factor from `total_iters` on.
  double start_factor = 1.0 / 3;  ///< The factor at step 0.
  Count total_iters = 5;          ///< The steps from one to the other.
};

/// Scales the rates by a factor that moves in a straight line, then stays.
class LinearLR {
 public:
  explicit LinearLR(LinearLROptions options = {});

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  friend struct detail::ScheduleLength;

  /// The step that reaches `end_factor`.
  [[nodiscard]] std::int64_t length() const noexcept { return options_.total_iters; }

  [[nodiscard]] double factor(std::int64_t step) const;

  LinearLROptions options_;
};

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double eta_min = 0;  ///< The lowest rate.
  Count t_max = 0;     ///< The step that reaches it, PyTorch's `T_max`. Required.
};

/// Lowers the rates to `eta_min` along a cosine. Past `t_max` they rise again, as in PyTorch.
class CosineAnnealingLR {
 public:
  explicit CosineAnnealingLR(CosineAnnealingLROptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  friend struct detail::ScheduleLength;

  /// The step that reaches `eta_min`.
  [[nodiscard]] std::int64_t length() const noexcept { return options_.t_max; }

  CosineAnnealingLROptions options_;
};

/// The options of `CosineAnnealingWarmRestarts`.
struct CosineAnnealingWarmRestartsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double eta_min = 0;  ///< The lowest rate.
  Count t_0 = 0;       ///< The steps until the first restart, PyTorch's `T_0`. Required.
  Count t_mult = 1;    ///< Each period is this many times as long as the last.
};

/// Lowers the rates along a cosine, again and again. Each period falls from the initial rate to `eta_min`.
class CosineAnnealingWarmRestarts {
 public:
  explicit CosineAnnealingWarmRestarts(CosineAnnealingWarmRestartsOptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

 private:
  CosineAnnealingWarmRestartsOptions options_;
};

/// The options of `WarmupCosineLR`.
struct WarmupCosineLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double eta_min = 0;       ///< The rate from `total_steps` on.
  double start_factor = 0;  ///< The share of the initial rate at step 0.
  Count total_steps = 0;    ///< The steps of both phases together. Required.
  Count warmup_steps = 0;   ///< The step that reaches the initial rate.
};

/// A linear warm-up, then a cosine fall. From `total_steps` on, the rates stay at `eta_min`.
class WarmupCosineLR {
 public:
  explicit WarmupCosineLR(WarmupCosineLROptions options);

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const;

  /// The step at which it ends.
  [[nodiscard]] std::int64_t total_steps() const noexcept { return options_.total_steps; }

 private:
  [[nodiscard]] double rate(std::int64_t step, double peak) const;

  WarmupCosineLROptions options_;
};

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
/// Advancing it past `total_steps` is an error.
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
