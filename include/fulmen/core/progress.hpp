#pragma once

#include <cstdint>
#include <string_view>

#include <fulmen/core/state.hpp>

namespace fulmen::detail {

/// What training does next. A checkpoint can be written from almost any hook, and resuming carries on from here.
/// Checkpoints store these numbers.
enum class Next : std::uint8_t {
  start_epoch = 0,
  batch = 1,
  validation = 2,      ///< A batch is done, and validation may be due.
  step_plateaus = 3,   ///< Per-step schedules that watch a metric may be due.
  epoch_monitors = 4,  ///< The module has ended its epoch. Schedules and callbacks that watch a metric are next.
  count_epoch = 5,
};

/// How far training has come.
struct Progress {
  Next next = Next::start_epoch;
  std::int64_t epoch = 0;
  std::int64_t global_step = 0;
  std::int64_t batches = 0;         ///< Finished in this epoch.
  std::int64_t total_batches = 0;   ///< Finished in all epochs.
  std::int64_t window_batches = 0;  ///< Finished since the last update.
  bool exhausted = false;           ///< The epoch has no further batch.
  double seconds = 0;               ///< Spent before the run was resumed.

  [[nodiscard]] State state() const {
    return {{"next", static_cast<int>(next)}, {"epoch", epoch},
            {"global_step", global_step},     {"batches", batches},
            {"total_batches", total_batches}, {"window_batches", window_batches},
            {"exhausted", exhausted},         {"seconds", seconds}};
  }

  static Progress from(const State& state) {
    return {.next = static_cast<Next>(saved_count(state, "next", static_cast<int>(Next::count_epoch))),
            .epoch = saved_count(state, "epoch"),
            .global_step = saved_count(state, "global_step"),
            .batches = saved_count(state, "batches"),
            .total_batches = saved_count(state, "total_batches"),
            .window_batches = saved_count(state, "window_batches"),
            .exhausted = state.at("exhausted").as<bool>(),
            .seconds = state.at("seconds").as<double>()};
  }
};

}  // namespace fulmen::detail
