#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/tensor/random.hpp>

// One rank's place in training, as checkpoints store it.

namespace fulmen::detail {

FULMEN_DETAIL_PREBUILT State save_loop_state(RunState& state) {
  State progress = state.position.state();
  progress["seconds"] = state.stops.seconds();
  return {{"progress", std::move(progress)},
          {"optimizers", state.accumulation.state()},
          {"logged", state.logbook.state()},
          {"validated_batches", state.logbook.evaluated_batches(Stage::validate)},
          {"data_seed", state.training_data.seed()},
          {"validation_seeds", state.training_data.validation_seeds()},
          {"epoch_batches", state.training_data.batches()},
          {"random", state.main_random.is_none() ? random_state(state.setup.placement.devices) : state.main_random},
          {"random_at_epoch_start", state.training_data.random_at_epoch_start()}};
}

FULMEN_DETAIL_PREBUILT void load_loop_state(RunState& state, const State& saved) {
  state.position = Position::resumed_from(saved.at("progress"));
  state.stops.resume_clock(saved.at("progress").at("seconds").as<double>());
  state.loop.batch_idx = state.position.batches();
  state.accumulation.enter_epoch(state.position.epoch());
  state.accumulation.load(saved.at("optimizers"));
  state.logbook.load(saved.at("logged"));
  state.logbook.evaluated_batches(Stage::validate) = saved_count(saved, "validated_batches");
  state.training_data.load(saved.at("data_seed").as<std::optional<std::uint64_t>>(),
                           saved_or<Seeds>(saved, "validation_seeds", {}), saved.at("random_at_epoch_start"),
                           saved_or<std::optional<std::int64_t>>(saved, "epoch_batches", {}));
}

/// Makes the best of a state that another number of ranks wrote: as many rows of the epoch count as seen, while what
/// each rank had accumulated is dropped.
FULMEN_DETAIL_PREBUILT void adapt_to_world_size(RunState& state, std::int64_t saved_ranks) {
  const int ranks = state.setup.placement.world_size;
  state.logbook.clear_training_totals();
  state.training_data.take_saved_batches();
  for (OptimizerProgress& optimizer : state.accumulation.optimizers()) optimizer.reset_window();
  if (!state.position.is_in_epoch() || state.position.is_exhausted()) return;
  state.position.change_ranks(saved_ranks, ranks);
  state.loop.batch_idx = state.position.batches();
  warn(fmt::format(
      "the checkpoint was written inside an epoch by {} rank(s), and there are now {}. The epoch goes on "
      "from about the same row, if each rank's batch_size is as it was, and its metrics cover only the rest.",
      saved_ranks, ranks));
}

}  // namespace fulmen::detail
