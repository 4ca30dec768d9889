#include <array>
#include <cmath>
#include <limits>

#include <fulmen/base/errors.hpp>
#include <fulmen/optim/schedules/cosine.hpp>
#include <fulmen/optim/schedules/one_cycle.hpp>

namespace fulmen::optim {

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
  const double weight = options_.anneal_strategy == AnnealStrategy::cos ? 1 - detail::cosine_fall(progress) : progress;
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
