#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <fulmen/tensor/state.hpp>

// Training's state machine. A checkpoint can be written from almost any hook, so the loops make each move before they
// call the hooks that follow it, and a resumed run carries on from the state that it finds.
//
//   From             Move                  To
//   start_epoch      start_epoch           batch
//   batch            count_batch           validation
//   batch            exhaust_data          validation, or step_plateaus if none is to follow
//   validation       end_validation        step_plateaus
//   validation       end_batch             batch
//   step_plateaus    end_batch             batch
//   any of these     end_batches           epoch_monitors
//   epoch_monitors   pass_epoch_monitors   count_epoch
//   count_epoch      end_epoch             start_epoch

namespace fulmen::detail {

/// What training does next. Checkpoints store these numbers.
enum class Next : std::uint8_t {
  start_epoch = 0,
  batch = 1,
  validation = 2,      ///< A batch is done, and validation may be due.
  step_plateaus = 3,   ///< Per-step schedules that watch a metric may be due.
  epoch_monitors = 4,  ///< The module has ended its epoch. Schedules and callbacks that watch a metric are next.
  count_epoch = 5,
};

/// How far training has come.
class Position {
 public:
  [[nodiscard]] Next next() const { return next_; }
  [[nodiscard]] std::int64_t epoch() const { return epoch_; }
  [[nodiscard]] std::int64_t global_step() const { return global_step_; }
  /// The batches finished in this epoch, in all epochs, and since the last update.
  [[nodiscard]] std::int64_t batches() const { return batches_; }
  [[nodiscard]] std::int64_t total_batches() const { return total_batches_; }
  [[nodiscard]] std::int64_t window_batches() const { return window_batches_; }
  /// Whether the epoch has no further batch.
  [[nodiscard]] bool is_exhausted() const { return exhausted_; }
  [[nodiscard]] bool is_in_epoch() const { return next_ != Next::start_epoch; }
  /// Whether a batch is counted, but what follows it is not yet done.
  [[nodiscard]] bool is_after_batch() const { return next_ == Next::validation || next_ == Next::step_plateaus; }
  /// Whether the epoch's closing hooks have begun.
  [[nodiscard]] bool is_ending_epoch() const { return next_ >= Next::epoch_monitors; }
  [[nodiscard]] bool is_resumed() const { return resumed_; }
  [[nodiscard]] bool has_started() const { return started_; }

  /// Each run does this once, a resumed one too.
  void start_training() { started_ = true; }

  void start_epoch() {
    next_ = Next::batch;
    window_batches_ = 0;
  }

  /// A step that optimizes by itself does not join a window.
  void count_batch(bool is_last, bool joins_window) {
    ++batches_;
    ++total_batches_;
    if (joins_window) ++window_batches_;
    exhausted_ = is_last;
    next_ = Next::validation;
  }

  /// An update counts even if it was dropped.
  void count_update() {
    ++global_step_;
    window_batches_ = 0;
  }

  /// The data has ended without notice.
  void exhaust_data(bool may_validate) {
    exhausted_ = true;
    next_ = may_validate ? Next::validation : Next::step_plateaus;
  }

  void end_validation() { next_ = Next::step_plateaus; }
  void end_batch() { next_ = Next::batch; }
  void end_batches() { next_ = Next::epoch_monitors; }
  void pass_epoch_monitors() { next_ = Next::count_epoch; }

  /// An epoch for which the data had nothing does not count.
  void end_epoch(bool counts) {
    if (counts) ++epoch_;
    next_ = Next::start_epoch;
    exhausted_ = false;
    batches_ = 0;
  }

  /// What the hooks of a run that only evaluates a checkpoint see of it.
  void take_counters(const Position& saved) {
    epoch_ = saved.epoch_;
    global_step_ = saved.global_step_;
  }

  /// Goes back to the last update, so that the open window is done again.
  void drop_window() { batches_ = std::max<std::int64_t>(0, batches_ - std::exchange(window_batches_, 0)); }

  /// For an epoch that a resumed run divides into other batches.
  void renumber(std::int64_t batches) { batches_ = batches; }

  [[nodiscard]] State state() const;

  static Position resumed_from(const State& state);

 private:
  Next next_ = Next::start_epoch;
  std::int64_t epoch_ = 0;
  std::int64_t global_step_ = 0;
  std::int64_t batches_ = 0;
  std::int64_t total_batches_ = 0;
  std::int64_t window_batches_ = 0;
  bool exhausted_ = false;
  bool resumed_ = false;
  bool started_ = false;
};

}  // namespace fulmen::detail
