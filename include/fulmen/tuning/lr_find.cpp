#include <algorithm>

#include <fulmen/base/checks.hpp>
#include <fulmen/tuning/lr_find.hpp>

namespace fulmen::detail {

RateSweep::RateSweep(const LrFindOptions& options) : options_{options} {
  OptionChecks{"lr_find"}.at_least("num_training", options.num_training, 2);
  if (const bool rises = options.min_lr > 0 && options.min_lr < options.max_lr; !rises || std::isinf(options.max_lr)) {
    misconfigured("[lr_find] min_lr must be above 0 and below a finite max_lr, got {} and {}.", options.min_lr,
                  options.max_lr);
  }
  if (std::isnan(options.early_stop_threshold) || options.early_stop_threshold <= 1) {
    misconfigured("[lr_find] early_stop_threshold must be above 1, got {}.", options.early_stop_threshold);
  }
}

double RateSweep::rate() const {
  const double progress = static_cast<double>(result_.lrs.size()) / static_cast<double>(options_.num_training - 1);
  return options_.min_lr * std::pow(options_.max_lr / options_.min_lr, progress);
}

bool RateSweep::record(double loss) {
  constexpr double smoothing = 0.98;
  if (!std::isfinite(loss)) return false;
  result_.lrs.push_back(rate());
  moving_ = std::lerp(loss, moving_, smoothing);
  const double smoothed = result_.losses.emplace_back(moving_ / (1 - std::pow(smoothing, result_.lrs.size())));
  best_ = std::min(best_, smoothed);
  const bool diverged = smoothed - best_ > (options_.early_stop_threshold - 1) * std::abs(best_);
  return !diverged && std::ssize(result_.lrs) < options_.num_training;
}

}  // namespace fulmen::detail

namespace fulmen {

std::optional<double> LrFindResult::suggestion() const {
  std::optional<double> best;
  double steepest = 0;
  for (std::size_t i = 10; i + 1 < losses.size(); ++i) {
    if (const double slope = losses[i + 1] - losses[i - 1]; slope < steepest) {
      steepest = slope;
      best = lrs[i];
    }
  }
  return best;
}

}  // namespace fulmen
