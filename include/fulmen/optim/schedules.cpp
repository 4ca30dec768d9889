#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/optim/schedules.hpp>

namespace fulmen::detail {

void check_per_group(std::string_view owner, std::string_view option, const optim::PerGroup& given,
                     std::size_t groups) {
  if (const std::size_t count = given.values().size(); count != 1 && count != groups) {
    misconfigured("[{}] {} must be one value or one for each of the {} parameter groups, got {} values.", owner, option,
                  groups, count);
  }
}

}  // namespace fulmen::detail

namespace fulmen::optim {

namespace {

void scale_rates(std::span<GroupRates> groups, double factor) {
  for (GroupRates& group : groups) group.lr *= factor;
}

double step_fraction(std::int64_t step, std::int64_t steps) {
  return static_cast<double>(step) / static_cast<double>(steps);
}

/// Falls from 1 to 0 along half a cosine wave as `progress` goes from 0 to 1.
double cosine_fall(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

}  // namespace

StepLR::StepLR(StepLROptions options) : options_{options} {
  const detail::OptionChecks check{"StepLR"};
  check.not_negative("gamma", options.gamma);
  check.at_least("step_size", options.step_size, 1);
}

void StepLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step > 0 && step % options_.step_size == 0) scale_rates(groups, options_.gamma);
}

MultiStepLR::MultiStepLR(MultiStepLROptions options) : options_{std::move(options)} {
  const detail::OptionChecks check{"MultiStepLR"};
  check.not_negative("gamma", options_.gamma);
  for (const std::int64_t milestone : options_.milestones) check.at_least("milestones", milestone, 0);
}

void MultiStepLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  const auto decays = static_cast<double>(std::ranges::count(options_.milestones, step));
  scale_rates(groups, std::pow(options_.gamma, decays));
}

ExponentialLR::ExponentialLR(ExponentialLROptions options) : gamma_{options.gamma} {
  detail::OptionChecks{"ExponentialLR"}.positive("gamma", gamma_);
}

void ExponentialLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step > 0) scale_rates(groups, gamma_);
}

LinearLR::LinearLR(LinearLROptions options) : options_{options} {
  const detail::OptionChecks check{"LinearLR"};
  check.fraction("end_factor", options.end_factor);
  check.require(options.start_factor > 0 && options.start_factor <= 1, "start_factor", "above 0 and at most 1",
                options.start_factor);
  check.at_least("total_iters", options.total_iters, 1);
}

void LinearLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step > options_.total_iters) return;
  scale_rates(groups, step == 0 ? factor(0) : factor(step) / factor(step - 1));
}

double LinearLR::factor(std::int64_t step) const {
  return std::lerp(options_.start_factor, options_.end_factor, step_fraction(step, options_.total_iters));
}

CosineAnnealingLR::CosineAnnealingLR(CosineAnnealingLROptions options) : options_{options} {
  const detail::OptionChecks check{"CosineAnnealingLR"};
  check.not_negative("eta_min", options.eta_min);
  check.at_least("t_max", options.t_max, 1);
}

void CosineAnnealingLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step == 0) return;
  const double floor = options_.eta_min;
  const double before = cosine_fall(step_fraction(step - 1, options_.t_max));
  const double now = cosine_fall(step_fraction(step, options_.t_max));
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
  const double fall = cosine_fall(step_fraction(step, period));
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
  if (step < warmup) return peak * std::lerp(options_.start_factor, 1.0, step_fraction(step, warmup));
  const double progress = std::min(1.0, step_fraction(step - warmup, total_steps() - warmup));
  return std::lerp(options_.eta_min, peak, cosine_fall(progress));
}

OneCycleLR::OneCycleLR(OneCycleLROptions options)
    : options_{std::move(options)}, total_steps_{checked_total_steps(options_)} {
  for (const double momentum : options_.base_momentum.values()) check.not_negative("base_momentum", momentum);
  check.positive("div_factor", options_.div_factor);
  check.positive("final_div_factor", options_.final_div_factor);
  for (const double lr : options_.max_lr.values()) check.positive("max_lr", lr);
  for (const double momentum : options_.max_momentum.values()) check.not_negative("max_momentum", momentum);
  check.fraction("pct_start", options_.pct_start);
}

void OneCycleLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  check_fits(step, groups);
  const auto [phase, progress] = locate(static_cast<double>(step));
  const double weight = options_.anneal_strategy == AnnealStrategy::cos ? 1 - cosine_fall(progress) : progress;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const double first = options_.max_lr[i] / options_.div_factor;
    const double last = first / options_.final_div_factor;
    const std::array rates{first, options_.max_lr[i], options_.three_phase ? first : last, last};
    groups[i].lr = std::lerp(rates[phase], rates[phase + 1], weight);
    if (options_.cycle_momentum) {
      const double high = options_.max_momentum[i];
      const std::array momenta{high, options_.base_momentum[i], high, high};
      groups[i].momentum = std::lerp(momenta[phase], momenta[phase + 1], weight);
    }
  }
}

std::int64_t OneCycleLR::checked_total_steps(const OneCycleLROptions& options) {
  if (options.total_steps) {
    check.at_least("total_steps", options.total_steps, 1);
    return *options.total_steps;
  }
  if (!options.epochs || !options.steps_per_epoch) {
    detail::misconfigured("[OneCycleLR] needs total_steps, or both epochs and steps_per_epoch.");
  }
  check.at_least("epochs", options.epochs, 1);
  check.at_least("steps_per_epoch", options.steps_per_epoch, 1);
  check.require(*options.epochs <= std::numeric_limits<std::int64_t>::max() / *options.steps_per_epoch, "epochs",
                "small enough to count its steps", static_cast<double>(*options.epochs));
  return *options.epochs * *options.steps_per_epoch;
}

void OneCycleLR::check_fits(std::int64_t step, std::span<const GroupRates> groups) const {
  if (step > total_steps_) {
    detail::misconfigured("[OneCycleLR] was advanced {} times, but total_steps is {}. Make it cover the whole run.",
                          step, total_steps_);
  }
  detail::check_per_group(check.owner, "max_lr", options_.max_lr, groups.size());
  if (!options_.cycle_momentum) return;
  detail::check_per_group(check.owner, "base_momentum", options_.base_momentum, groups.size());
  detail::check_per_group(check.owner, "max_momentum", options_.max_momentum, groups.size());
  if (!groups.empty() && !groups.front().momentum) {
    detail::misconfigured("[OneCycleLR] this optimizer has no momentum or betas. Set cycle_momentum to false.");
  }
}

std::pair<std::size_t, double> OneCycleLR::locate(double step) const {
  const auto total = static_cast<double>(total_steps_);
  const double peak = (options_.pct_start * total) - 1;
  const std::array bounds{0.0, peak, options_.three_phase ? 2 * peak : total - 1, total - 1};
  const std::size_t last_phase = options_.three_phase ? 2 : 1;
  std::size_t phase = 0;
  while (phase < last_phase && step > bounds[phase + 1]) ++phase;
  const double width = bounds[phase + 1] - bounds[phase];
  return {phase, width == 0 ? 1 : (step - bounds[phase]) / width};
}

}  // namespace fulmen::optim
