#include <algorithm>
#include <cmath>
#include <numbers>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/optim/schedules/cosine.hpp>

namespace fulmen::detail {

double cosine_fall(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

}  // namespace fulmen::detail

namespace fulmen::optim {

CosineAnnealingLR::CosineAnnealingLR(CosineAnnealingLROptions options) : options_{options} {
  const detail::OptionChecks check{"CosineAnnealingLR"};
  check.not_negative("eta_min", options.eta_min);
  check.at_least("t_max", options.t_max, 1);
}

void CosineAnnealingLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step == 0) return;
  const double floor = options_.eta_min;
  const double before = detail::cosine_fall(detail::step_fraction(step - 1, options_.t_max));
  const double now = detail::cosine_fall(detail::step_fraction(step, options_.t_max));
  for (GroupRates& group : groups) {
    // The present rate is scaled, so a change by hand carries on. At the very bottom nothing is left to scale.
    group.lr = before > 0 ? floor + ((group.lr - floor) * now / before) : group.lr + ((group.initial_lr - floor) * now);
  }
}

CosineAnnealingWarmRestarts::CosineAnnealingWarmRestarts(CosineAnnealingWarmRestartsOptions options)
    : options_{options} {
  const detail::OptionChecks check{"CosineAnnealingWarmRestarts"};
  check.not_negative("eta_min", options.eta_min);
  check.at_least("t_0", options.t_0, 1);
  check.at_least("t_mult", options.t_mult, 1);
}

void CosineAnnealingWarmRestarts::update(std::int64_t step, std::span<GroupRates> groups) const {
  std::int64_t period = options_.t_0;
  if (options_.t_mult == 1) step %= period;
  for (; step >= period; period = period > unlimited / options_.t_mult ? unlimited : period * options_.t_mult)
    step -= period;
  const double fall = detail::cosine_fall(detail::step_fraction(step, period));
  for (GroupRates& group : groups) group.lr = options_.eta_min + ((group.initial_lr - options_.eta_min) * fall);
}

WarmupCosineLR::WarmupCosineLR(WarmupCosineLROptions options) : options_{options} {
  const detail::OptionChecks check{"WarmupCosineLR"};
  check.not_negative("eta_min", options.eta_min);
  check.fraction("start_factor", options.start_factor);
  check.at_least("total_steps", options.total_steps, 1);
  check.at_least("warmup_steps", options.warmup_steps, 0);
  if (options.warmup_steps >= options.total_steps) {
    detail::misconfigured("[WarmupCosineLR] warmup_steps must be below total_steps ({}), got {}.", options.total_steps,
                          options.warmup_steps);
  }
}

void WarmupCosineLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  for (GroupRates& group : groups) group.lr = rate(step, group.initial_lr);
}

double WarmupCosineLR::rate(std::int64_t step, double peak) const {
  const std::int64_t warmup = options_.warmup_steps;
  if (step < warmup) return peak * std::lerp(options_.start_factor, 1.0, detail::step_fraction(step, warmup));
  const double progress = std::min(1.0, detail::step_fraction(step - warmup, total_steps() - warmup));
  return std::lerp(options_.eta_min, peak, detail::cosine_fall(progress));
}

}  // namespace fulmen::optim
