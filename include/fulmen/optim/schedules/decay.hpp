#pragma once

// As in PyTorch, these multiply the present rate, so a rate that was changed by hand carries on from there.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/schedule.hpp>

namespace fulmen::detail {

inline void scale_rates(std::span<optim::GroupRates> groups, double factor) {
  for (optim::GroupRates& group : groups) group.lr *= factor;
}

}  // namespace fulmen::detail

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
  explicit StepLR(StepLROptions options) : options_{options} {
    const detail::OptionChecks check{"StepLR"};
    check.not_negative("gamma", options.gamma);
    check.at_least("step_size", options.step_size, 1);
  }

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const {
    if (step > 0 && step % options_.step_size == 0) detail::scale_rates(groups, options_.gamma);
  }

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
  explicit MultiStepLR(MultiStepLROptions options) : options_{std::move(options)} {
    const detail::OptionChecks check{"MultiStepLR"};
    check.not_negative("gamma", options_.gamma);
    for (const std::int64_t milestone : options_.milestones) check.at_least("milestones", milestone, 0);
  }

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const {
    const auto decays = static_cast<double>(std::ranges::count(options_.milestones, step));
    detail::scale_rates(groups, std::pow(options_.gamma, decays));
  }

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
  explicit ExponentialLR(ExponentialLROptions options) : gamma_{options.gamma} {
    detail::OptionChecks{"ExponentialLR"}.positive("gamma", gamma_);
  }

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const {
    if (step > 0) detail::scale_rates(groups, gamma_);
  }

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
  explicit LinearLR(LinearLROptions options = {}) : options_{options} {
    const detail::OptionChecks check{"LinearLR"};
    check.fraction("end_factor", options.end_factor);
    check.require(options.start_factor > 0 && options.start_factor <= 1, "start_factor", "above 0 and at most 1",
                  options.start_factor);
    check.at_least("total_iters", options.total_iters, 1);
  }

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const {
    if (step > options_.total_iters) return;
    detail::scale_rates(groups, step == 0 ? factor(0) : factor(step) / factor(step - 1));
  }

 private:
  friend struct detail::ScheduleLength;

  /// The step that reaches `end_factor`.
  [[nodiscard]] std::int64_t length() const noexcept { return options_.total_iters; }

  [[nodiscard]] double factor(std::int64_t step) const {
    return std::lerp(options_.start_factor, options_.end_factor, detail::step_fraction(step, options_.total_iters));
  }

  LinearLROptions options_;
};

}  // namespace fulmen::optim
