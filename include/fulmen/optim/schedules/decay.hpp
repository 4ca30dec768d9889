#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/schedule.hpp>

// As in PyTorch, these multiply the present rate, so a rate that was changed by hand carries on from there.

namespace fulmen::optim {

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

}  // namespace fulmen::optim
