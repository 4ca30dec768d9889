#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/base/holders.hpp>
#include <fulmen/run/accumulation_schedule.hpp>
#include <fulmen/run/optimizer_progress.hpp>
#include <fulmen/run/options.hpp>

namespace fulmen::detail {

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

  /// A closure can repeat only a window's last batch. Lightning lets it.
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

  /// Returns the batches until the next update. That and `remaining`, which are left in the epoch, include this one.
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

}  // namespace fulmen::detail
