#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <fulmen/core/random.hpp>
#include <fulmen/core/run_state.hpp>

// One rank's place in training, as checkpoints store it.

namespace fulmen::detail {

inline State save_loop_state(RunState& state) {
  Progress progress = state.progress;
  progress.seconds = state.seconds();
  State::List optimizers;
  for (const OptimizerProgress& optimizer : state.optimizers) {
    optimizers.push_back({{"divisor", optimizer.window.divisor},
                          {"weight", optimizer.window.weight},
                          {"updates", optimizer.updates},
                          {"schedule_due", optimizer.schedule_due}});
  }
  return {{"progress", progress.state()},
          {"optimizers", std::move(optimizers)},
          {"logged", state.logbook.state()},
          {"validated_batches", state.evaluated_batches.at(static_cast<std::size_t>(Stage::validate))},
          {"data_seed", state.data_seed},
          {"random", random_state(state.placement.device)},
          {"random_at_epoch_start", state.random_at_epoch_start}};
}

inline void load_loop_state(RunState& state, const State& saved) {
  state.progress = Progress::from(saved.at("progress"));
  state.started = std::chrono::steady_clock::now();
  state.batch_idx = state.progress.batches;
  state.accumulate = state.accumulation.at(state.progress.epoch);
  state.optimizers.clear();
  for (const State& optimizer : saved.at("optimizers").list()) {
    state.optimizers.push_back({.window = {optimizer.at("divisor").as<double>(), optimizer.at("weight").as<double>()},
                                .updates = saved_count(optimizer, "updates"),
                                .schedule_due = optimizer.at("schedule_due").as<bool>()});
  }
  state.logbook.load(saved.at("logged"));
  state.evaluated_batches.at(static_cast<std::size_t>(Stage::validate)) = saved_count(saved, "validated_batches");
  state.data_seed = saved.at("data_seed").as<std::optional<std::uint64_t>>();
  state.random_at_epoch_start = saved.at("random_at_epoch_start");
  state.resumed = true;
}

/// Makes the best of a state that another number of ranks wrote: as many rows of the epoch count as seen, while what
/// each rank had accumulated is dropped.
inline void adapt_to_world_size(RunState& state, std::int64_t saved_ranks) {
  Progress& progress = state.progress;
  for (Series& series : state.logbook.training) series.clear_total();
  for (OptimizerProgress& optimizer : state.optimizers) optimizer.window = {};
  if (progress.next == Next::start_epoch || progress.exhausted) return;
  progress.batches =
      (progress.batches - std::exchange(progress.window_batches, 0)) * saved_ranks / state.placement.world_size;
  state.batch_idx = progress.batches;
  warn(
      fmt::format("the checkpoint was written inside an epoch by {} rank(s), and there are now {}. The epoch goes on "
                  "from about the same row, and its metrics cover only the rest.",
                  saved_ranks, state.placement.world_size));
}

}  // namespace fulmen::detail
