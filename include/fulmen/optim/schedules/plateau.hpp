#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/mode.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/schedule.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {
struct PlateauAccess;
}  // namespace fulmen::detail

namespace fulmen::optim {

/// Whether a threshold is a share of the best value or a plain difference.
enum class ThresholdMode : std::uint8_t { rel, abs };

/// The options of `ReduceLROnPlateau`, with PyTorch's defaults.
struct ReduceLROnPlateauOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count cooldown = 0;                                 ///< The values after a reduction that are not counted as bad.
  double eps = 1e-8;                                  ///< Smaller reductions are skipped.
  double factor = 0.1;                                ///< The factor of each reduction.
  PerGroup min_lr = 0.0;                              ///< The lowest rate.
  std::optional<Mode> mode{};                         ///< Which way is better. By default the metric tells.
  Count patience = 10;                                ///< The bad values in a row that are put up with.
  double threshold = 1e-4;                            ///< By how much a value must beat the best.
  ThresholdMode threshold_mode = ThresholdMode::rel;  ///< How `threshold` is meant.
};

/// Lowers the rates when a monitored metric stops improving.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(ReduceLROnPlateauOptions options = {})
      : options_{std::move(options)}, mode_{options_.mode.value_or(Mode::min)}, best_{detail::worst_value(mode_)} {
    check.at_least("cooldown", options_.cooldown, 0);
    check.not_negative("eps", options_.eps);
    check.below_one("factor", options_.factor);
    for (const double lr : options_.min_lr.values()) check.not_negative("min_lr", lr);
    check.at_least("patience", options_.patience, 0);
    check.not_negative("threshold", options_.threshold);
  }

  /// Changes no rate. It checks the groups at step 0, so that a mistake shows before training.
  void update(std::int64_t /*step*/, std::span<GroupRates> groups) const {
    detail::check_per_group(check.owner, "min_lr", options_.min_lr, groups.size());
  }

  /// Takes the next value of the metric. NaN counts as no improvement.
  void observe(double metric, std::span<GroupRates> groups) {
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

  /// The best value and the counters, under PyTorch's names.
  [[nodiscard]] State state_dict() const {
    return State{{"best", best_}, {"num_bad_epochs", bad_values_}, {"cooldown_counter", cooldown_left_}};
  }

  /// Restores them, or throws `StateError` and changes nothing.
  void load_state_dict(const State& state) {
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

 private:
  friend detail::PlateauAccess;
  static constexpr detail::OptionChecks check{"ReduceLROnPlateau"};

  [[nodiscard]] bool improves(double metric) const {
    const double margin = mode_ == Mode::min ? -options_.threshold : options_.threshold;
    const double factor = best_ < 0 && !as_pytorch_ ? 1 - margin : 1 + margin;
    const double bar = options_.threshold_mode == ThresholdMode::rel ? best_ * factor : best_ + margin;
    return detail::beats(mode_, metric, bar);
  }

  ReduceLROnPlateauOptions options_;
  Mode mode_;
  bool as_pytorch_ = false;
  double best_;
  std::int64_t bad_values_ = 0;
  std::int64_t cooldown_left_ = 0;
};

}  // namespace fulmen::optim
