#include <algorithm>
#include <cstddef>
#include <limits>
#include <utility>

#include <fulmen/optim/plateau.hpp>

namespace fulmen::optim {

ReduceLROnPlateau::ReduceLROnPlateau(ReduceLROnPlateauOptions options)
    : options_{std::move(options)}, mode_{options_.mode.value_or(Mode::min)}, best_{detail::worst_value(mode_)} {
  check.at_least("cooldown", options_.cooldown, 0);
  check.not_negative("eps", options_.eps);
  check.below_one("factor", options_.factor);
  for (const double lr : options_.min_lr.values()) check.not_negative("min_lr", lr);
  check.at_least("patience", options_.patience, 0);
  check.not_negative("threshold", options_.threshold);
}

void ReduceLROnPlateau::update(std::int64_t /*step*/, std::span<GroupRates> groups) const {
  detail::check_per_group(check.owner, "min_lr", options_.min_lr, groups.size());
}

void ReduceLROnPlateau::observe(double metric, std::span<GroupRates> groups) {
  if (improves(metric)) {
    best_ = metric;
    bad_values_ = 0;
  } else {
    ++bad_values_;
  }
  if (cooldown_left_ > 0) {
    --cooldown_left_;
    bad_values_ = 0;
  }
  if (bad_values_ <= options_.patience) return;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const double reduced = std::max(groups[i].lr * options_.factor, options_.min_lr[i]);
    if (groups[i].lr - reduced > options_.eps) groups[i].lr = reduced;
  }
  cooldown_left_ = options_.cooldown;
  bad_values_ = 0;
}

State ReduceLROnPlateau::state_dict() const {
  return State{{"best", best_}, {"num_bad_epochs", bad_values_}, {"cooldown_counter", cooldown_left_}};
}

void ReduceLROnPlateau::load_state_dict(const State& state) {
  if (!state.contains("best")) {
    throw StateError{
        "[ReduceLROnPlateau] another schedule saved this state, which has no 'best'. Resume with that one, or start "
        "a new run from load_weights."};
  }
  const auto best = state.at("best").as<double>();
  const auto bad_values = detail::saved_count(state, "num_bad_epochs");
  cooldown_left_ = detail::saved_count(state, "cooldown_counter", std::numeric_limits<std::int64_t>::max());
  best_ = best;
  bad_values_ = bad_values;
}

bool ReduceLROnPlateau::improves(double metric) const {
  const double margin = mode_ == Mode::min ? -options_.threshold : options_.threshold;
  const double factor = best_ < 0 && !as_pytorch_ ? 1 - margin : 1 + margin;
  const double bar = options_.threshold_mode == ThresholdMode::rel ? best_ * factor : best_ + margin;
  return detail::beats(mode_, metric, bar);
}

}  // namespace fulmen::optim
