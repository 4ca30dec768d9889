#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/schedule.hpp>

namespace fulmen::detail {

/// Falls from 1 to 0 along half a cosine wave as `progress` goes from 0 to 1.
inline double cosine_fall(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

}  // namespace fulmen::detail

namespace fulmen::optim {

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double eta_min = 0;  ///< The lowest rate.
  Count t_max = 0;     ///< The step that reaches it, PyTorch's `T_max`. Required.
};

/// Lowers the rates to `eta_min` along a cosine. Past `t_max` they rise again, as in PyTorch.
class CosineAnnealingLR {
 public:
  explicit CosineAnnealingLR(CosineAnnealingLROptions options) : options_{options} {
    const detail::OptionChecks check{"CosineAnnealingLR"};
    check.not_negative("eta_min", options.eta_min);
    check.at_least("t_max", options.t_max, 1);
  }

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const {
    if (step == 0) return;
    const double floor = options_.eta_min;
    const double before = detail::cosine_fall(detail::step_fraction(step - 1, options_.t_max));
    const double now = detail::cosine_fall(detail::step_fraction(step, options_.t_max));
    for (GroupRates& group : groups) {
      // The present rate is scaled, so a change by hand carries on. At the very bottom nothing is left to scale.
      group.lr =
          before > 0 ? floor + ((group.lr - floor) * now / before) : group.lr + ((group.initial_lr - floor) * now);
    }
  }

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

/// Lowers the rates to `eta_min` along a cosine, again and again from their initial values.
class CosineAnnealingWarmRestarts {
 public:
  explicit CosineAnnealingWarmRestarts(CosineAnnealingWarmRestartsOptions options) : options_{options} {
    const detail::OptionChecks check{"CosineAnnealingWarmRestarts"};
    check.not_negative("eta_min", options.eta_min);
    check.at_least("t_0", options.t_0, 1);
    check.at_least("t_mult", options.t_mult, 1);
  }

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const {
    std::int64_t period = options_.t_0;
    if (options_.t_mult == 1) step %= period;
    for (; step >= period; period = period > unlimited / options_.t_mult ? unlimited : period * options_.t_mult)
      step -= period;
    const double fall = detail::cosine_fall(detail::step_fraction(step, period));
    for (GroupRates& group : groups) group.lr = options_.eta_min + ((group.initial_lr - options_.eta_min) * fall);
  }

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

/// Raises the rates in a straight line to their initial values, lowers them along a cosine, then stays at `eta_min`.
class WarmupCosineLR {
 public:
  explicit WarmupCosineLR(WarmupCosineLROptions options) : options_{options} {
    const detail::OptionChecks check{"WarmupCosineLR"};
    check.not_negative("eta_min", options.eta_min);
    check.fraction("start_factor", options.start_factor);
    check.at_least("total_steps", options.total_steps, 1);
    check.at_least("warmup_steps", options.warmup_steps, 0);
    if (options.warmup_steps >= options.total_steps) {
      detail::misconfigured("[WarmupCosineLR] warmup_steps must be below total_steps ({}), got {}.",
                            options.total_steps, options.warmup_steps);
    }
  }

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) const {
    for (GroupRates& group : groups) group.lr = rate(step, group.initial_lr);
  }

  /// The step at which it ends.
  [[nodiscard]] std::int64_t total_steps() const noexcept { return options_.total_steps; }

 private:
  [[nodiscard]] double rate(std::int64_t step, double peak) const {
    const std::int64_t warmup = options_.warmup_steps;
    if (step < warmup) return peak * std::lerp(options_.start_factor, 1.0, detail::step_fraction(step, warmup));
    const double progress = std::min(1.0, detail::step_fraction(step - warmup, total_steps() - warmup));
    return std::lerp(options_.eta_min, peak, detail::cosine_fall(progress));
  }

  WarmupCosineLROptions options_;
};

}  // namespace fulmen::optim
