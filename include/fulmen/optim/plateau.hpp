#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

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

/// Lowers the rates when a monitored metric stops improving. Unlike PyTorch's, its relative threshold also works below
/// 0.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(ReduceLROnPlateauOptions options = {});

  /// Changes no rate. It checks the groups at step 0, so that a mistake shows before training.
  void update(std::int64_t /*step*/, std::span<GroupRates> groups) const;

  /// Takes the next value of the metric. NaN counts as no improvement.
  void observe(double metric, std::span<GroupRates> groups);

  /// The best value and the counters, under PyTorch's names.
  [[nodiscard]] State state_dict() const;

  /// Restores them, or throws `StateError` and changes nothing.
  void load_state_dict(const State& state);

 private:
  friend detail::PlateauAccess;
  static constexpr detail::OptionChecks check{"ReduceLROnPlateau"};

  [[nodiscard]] bool improves(double metric) const;

  ReduceLROnPlateauOptions options_;
  Mode mode_;
  bool as_pytorch_ = false;
  double best_;
  std::int64_t bad_values_ = 0;
  std::int64_t cooldown_left_ = 0;
};

}  // namespace fulmen::optim

namespace fulmen::detail {

/// What a trainer tells a plateau schedule.
struct PlateauAccess {
  /// For `lightning_compatible`: PyTorch takes a relative threshold the wrong way round below 0.
  static void use_pytorch_threshold(optim::ReduceLROnPlateau& schedule) { schedule.as_pytorch_ = true; }

  static std::optional<Mode> given_mode(const optim::ReduceLROnPlateau& schedule) { return schedule.options_.mode; }

  static void set_mode(optim::ReduceLROnPlateau& schedule, Mode mode) {
    schedule.mode_ = mode;
    if (std::isinf(schedule.best_)) schedule.best_ = worst_value(mode);
  }
};

}  // namespace fulmen::detail
