#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include <fulmen/core/state.hpp>

namespace fulmen {

/// A kind of loop, and the trainer's function that runs it.
enum class Stage : std::uint8_t { fit, validate, test, predict };

/// The stage's name, which also lets fmt print it.
constexpr std::string_view format_as(Stage stage) {
  return std::array<std::string_view, 4>{"fit", "validate", "test", "predict"}.at(static_cast<std::size_t>(stage));
}

/// Why training ended. If several reasons hold, it is the first in this list.
enum class StopReason : std::uint8_t {
  none,            ///< It has not.
  early_stopping,  ///< `EarlyStopping` asked.
  requested,       ///< Your code called `request_stop()`.
  max_steps,       ///< That option's limit was reached.
  max_epochs,      ///< That option's limit was reached.
  max_time,        ///< That option's limit was reached.
  signal,          ///< The process was told to end. It does not wait for `min_epochs` or `min_steps`.
  stop_token,      ///< The run's token was set. It does not wait either.
  data_exhausted,  ///< A source that can be read only once had nothing for a further epoch.
};

/// The reason's name, which also lets fmt print it.
constexpr std::string_view format_as(StopReason reason) {
  constexpr std::array<std::string_view, 9> names{"none",      "early_stopping", "requested",
                                                  "max_steps", "max_epochs",     "max_time",
                                                  "signal",    "stop_token",     "data_exhausted"};
  return names.at(static_cast<std::size_t>(reason));
}

/// A set of reasons to stop. Ranks agree by taking the union of their bits.
struct StopRequests {
  std::uint32_t bits = 0;  ///< One for each `StopReason`.

  /// Adds a reason, or takes it out.
  constexpr void set(StopReason reason, bool on = true) { bits = on ? bits | bit(reason) : bits & ~bit(reason); }
  /// Whether the reason is among them.
  [[nodiscard]] constexpr bool contains(StopReason reason) const { return (bits & bit(reason)) != 0; }

 private:
  static constexpr std::uint32_t bit(StopReason reason) { return 1U << static_cast<unsigned>(reason); }
};

namespace detail {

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
    const auto count = [&](std::string_view key, std::int64_t most = std::int64_t{1} << 62) {
      const auto value = state.at(key).as<std::int64_t>();
      if (value < 0 || value > most) throw StateError{fmt::format("the loop's '{}' cannot be {}", key, value)};
      return value;
    };
    return {.next = static_cast<Next>(count("next", static_cast<int>(Next::count_epoch))),
            .epoch = count("epoch"),
            .global_step = count("global_step"),
            .batches = count("batches"),
            .total_batches = count("total_batches"),
            .window_batches = count("window_batches"),
            .exhausted = state.at("exhausted").as<bool>(),
            .seconds = state.at("seconds").as<double>()};
  }
};

}  // namespace detail
}  // namespace fulmen
