#pragma once

#include <cstdint>
#include <utility>

#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// What an optimizer's gradients hold since its last update: the sum of `weight * gradient / divisor` over the
/// batches. Multiplied by `divisor / weight` they are the weighted mean. The divisor is a guess at the final weight,
/// so that gradients are of the right size throughout, and in the usual case need no correction.
struct GradientWindow {
  double divisor = 1;  ///< What the weighted losses were divided by.
  double weight = 0;   ///< The sum of the batches' weights; 0 if none had a loss.
};

namespace detail {

/// One optimizer's open window, and the updates that its schedule counts.
class OptimizerProgress {
 public:
  /// How a batch's loss joins a window.
  struct Share {
    double loss_divisor = 1;
    double earlier_factor = 1;  ///< For the gradients that the window holds already.
  };

  explicit OptimizerProgress(bool as_lightning) : as_lightning_{as_lightning} {}

  [[nodiscard]] GradientWindow window() const { return window_; }
  /// Empties the window, or takes it back to where it was before a closure's first call.
  void reset_window(GradientWindow window = {}) { window_ = window; }
  /// The step made the gradients by itself, and they count as they are.
  void take_gradients_as_given() { window_ = {.divisor = 1, .weight = 1}; }

  /// `expected` batches are still to come, this one included, of the `full` ones that make a whole window.
  Share add_batch(double weight, std::int64_t expected, std::int64_t full) {
    if (as_lightning_) {
      window_.divisor = window_.weight = static_cast<double>(full);
      return {.loss_divisor = window_.divisor};
    }
    // A loss is never multiplied up, which could overflow in float16: a heavy batch shrinks the earlier ones instead.
    double earlier_factor = 1;
    if (window_.weight == 0 || weight > window_.divisor) {
      const double divisor = window_.weight + (weight * static_cast<double>(expected));
      if (window_.weight > 0) earlier_factor = window_.divisor / divisor;
      window_.divisor = divisor;
    }
    window_.weight += weight;
    return {.loss_divisor = window_.divisor / weight, .earlier_factor = earlier_factor};
  }

  /// Whether the optimizer steps, and its schedule advances, after a window that had no loss or overflowed.
  [[nodiscard]] bool steps_regardless() const { return as_lightning_; }

  void close_window(bool updated) {
    window_ = {};
    if (!updated && !steps_regardless()) return;
    ++updates_;
    schedule_due_ = true;
  }

  /// Whether a per-step schedule is to advance. It is true at most once for each update.
  bool take_schedule_turn(std::int64_t frequency, std::int64_t epoch_batches) {
    // Lightning counts the epoch's batches, so accumulation and epoch lengths change how often it advances.
    return std::exchange(schedule_due_, false) && (as_lightning_ ? epoch_batches : updates_) % frequency == 0;
  }

  /// The version of the metric that the schedule has last counted.
  [[nodiscard]] std::int64_t& seen_version() { return seen_version_; }

  /// True once in a run, for the first gradients.
  bool take_first_gradients() { return !std::exchange(had_gradients_, true); }

  [[nodiscard]] State state() const;

  void load(const State& state);

 private:
  bool as_lightning_;
  GradientWindow window_;
  std::int64_t updates_ = 0;
  std::int64_t seen_version_ = -1;
  bool schedule_due_ = false;
  bool had_gradients_ = false;
};

}  // namespace detail
}  // namespace fulmen
