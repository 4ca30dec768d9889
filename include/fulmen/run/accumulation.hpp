#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/base/count.hpp>
#include <fulmen/base/holders.hpp>
#include <fulmen/run/options.hpp>
#include <fulmen/tensor/state.hpp>

// Gradient accumulation. The batches that make one update are called a window.

namespace fulmen {

/// Batches per update by epoch, added like a callback. With `trainer.with(AccumulationSchedule{{0, 8}, {4, 2}})` they
/// are 8 until epoch 4 and 2 from then on. Before the first entry there is 1.
class AccumulationSchedule {
 public:
  /// The first epoch, and the batches per update from then on.
  using Entry = std::pair<Count, Count>;

  AccumulationSchedule(std::initializer_list<Entry> entries) : AccumulationSchedule(std::vector<Entry>(entries)) {}

  explicit AccumulationSchedule(const std::vector<Entry>& entries);

  /// The batches per update in that epoch.
  [[nodiscard]] std::int64_t at(std::int64_t epoch) const { return std::prev(entries_.upper_bound(epoch))->second; }

  /// The batches per update by first epoch, from epoch 0.
  [[nodiscard]] const std::map<std::int64_t, std::int64_t>& entries() const { return entries_; }

  /// Hands the schedule to the run.
  void setup(auto& run) const { run.set_accumulation_schedule(*this); }

  friend bool operator==(const AccumulationSchedule&, const AccumulationSchedule&) = default;

 private:
  std::map<std::int64_t, std::int64_t> entries_;
};

/// What an optimizer's gradients hold since its last update. That is the sum of `weight * gradient / divisor` over the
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

/// Decides which batches end with an update, and holds each optimizer's progress towards its next.
class Accumulation {
 public:
  explicit Accumulation(const TrainerOptions& options)
      : schedule_{{0, options.accumulate_grad_batches}}, as_lightning_{options.lightning_compatible} {}

  [[nodiscard]] const AccumulationSchedule& schedule() const { return schedule_; }
  void set_schedule(AccumulationSchedule schedule) { schedule_ = std::move(schedule); }

  /// The most batches per update in any epoch.
  [[nodiscard]] std::int64_t widest_window() const {
    std::int64_t widest = 1;
    for (const auto& [from, batches] : schedule_.entries()) widest = std::max(widest, batches);
    return widest;
  }

  /// A closure can repeat only a window's last batch, so it needs windows of one. Lightning allows wider ones.
  [[nodiscard]] bool allows_closures() const { return widest_window() == 1 || as_lightning_; }

  /// The updates in so many epochs of so many batches.
  [[nodiscard]] std::int64_t updates_in(std::int64_t epochs, std::int64_t epoch_batches) const {
    std::int64_t updates = 0;
    std::int64_t earlier_rate = 0;
    for (const auto& [from, window] : schedule_.entries()) {
      const std::int64_t rate = ((epoch_batches - 1) / window) + 1;  // updates per epoch, from that epoch on
      updates += std::max<std::int64_t>(0, epochs - from) * (rate - std::exchange(earlier_rate, rate));
    }
    return updates;
  }

  void set_optimizer_count(std::size_t count) { optimizers_.assign(count, OptimizerProgress{as_lightning_}); }
  [[nodiscard]] std::span<OptimizerProgress> optimizers() { return optimizers_; }
  [[nodiscard]] OptimizerProgress& optimizer(std::int64_t index) {
    return optimizers_[static_cast<std::size_t>(index)];
  }

  void enter_epoch(std::int64_t epoch) { full_window_ = schedule_.at(epoch); }
  /// The batches per update in this epoch.
  [[nodiscard]] std::int64_t full_window() const { return full_window_; }

  /// Returns the batches until the next update, of the `remaining` ones of the epoch. Both counts include this batch.
  std::int64_t start_batch(std::int64_t accumulated, std::int64_t remaining) {
    const std::int64_t until_update = std::clamp<std::int64_t>(full_window_ - accumulated, 1, remaining);
    closes_window_ = until_update == 1;
    return until_update;
  }

  /// Whether the present batch ends with an update. A step that optimizes by itself settles that afterwards.
  [[nodiscard]] bool closes_window() const { return closes_window_; }
  void settle_window(bool closed) { closes_window_ = closed; }

  /// Marks the time from a step's forward pass to its update, in which no checkpoint would be consistent.
  ScopedValue<bool> in_update() { return {in_update_, true}; }
  [[nodiscard]] bool is_in_update() const { return in_update_; }

  /// Whether the latest training step returned a loss.
  [[nodiscard]] bool had_loss() const { return had_loss_; }
  void note_loss(bool present) { had_loss_ = present; }

  [[nodiscard]] State state() const;

  void load(const State& state);

 private:
  AccumulationSchedule schedule_;
  bool as_lightning_;
  std::vector<OptimizerProgress> optimizers_;
  std::int64_t full_window_ = 1;
  bool closes_window_ = true;
  bool in_update_ = false;
  bool had_loss_ = true;
};

}  // namespace detail

}  // namespace fulmen
