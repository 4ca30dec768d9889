#pragma once

#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/tensor/random.hpp>

// One rank's place in training, as checkpoints store it.

namespace fulmen::detail {

inline State save_loop_state(RunState& state) {
  State progress = state.position.state();
  progress["seconds"] = state.stops.seconds();
  return {{"progress", std::move(progress)},
          {"optimizers", state.accumulation.state()},
          {"logged", state.logbook.state()},
          {"validated_batches", state.logbook.evaluated_batches(Stage::validate)},
          {"data_seed", state.training_data.seed()},
          {"validation_seeds", state.training_data.validation_seeds()},
          {"epoch_batches", state.training_data.counted_batches()},
          {"epoch_rows", state.training_data.rows().state()},
          {"random", state.main_random.is_none() ? random_state(state.setup.placement.devices) : state.main_random},
          {"random_at_epoch_start", state.training_data.random_at_epoch_start()}};
}

inline void load_loop_state(RunState& state, const State& saved) {
  state.position = Position::resumed_from(saved.at("progress"));
  state.stops.resume_clock(saved.at("progress").at("seconds").as<double>());
  state.loop.batch_idx = state.position.batches();
  state.accumulation.enter_epoch(state.position.epoch());
  state.accumulation.load(saved.at("optimizers"));
  state.logbook.load(saved.at("logged"));
  state.logbook.evaluated_batches(Stage::validate) = saved_count(saved, "validated_batches");
  state.training_data.load(saved.at("data_seed").as<std::optional<std::uint64_t>>(),
                           saved.at("validation_seeds").as<Seeds>(), saved.at("random_at_epoch_start"),
                           saved.at("epoch_batches").as<std::optional<std::int64_t>>());
  state.training_data.rows() = EpochRows::from(saved.at("epoch_rows"));
}

/// For a state that another number of ranks wrote, each of which had `logged` some values. The gradients that they had
/// accumulated are dropped, and those batches are done again.
inline void adapt_to_world_size(RunState& state, const State::List& logged) {
  const Placement& placement = state.setup.placement;
  Position& position = state.position;
  state.logbook.current() = LoggedValues::merge(logged, 0);

  if (placement.global_rank != 0) state.logbook.clear_training_totals();
  state.training_data.take_saved_batches();
  state.training_data.rows().seen.reset();
  for (OptimizerProgress& optimizer : state.accumulation.optimizers()) optimizer.reset_window();
  if (!position.is_in_epoch() || position.is_exhausted()) return;
  position.drop_window();
  if (!state.training_data.rows().per_batch) {
    position.renumber(position.batches() * std::ssize(logged) / placement.world_size);
    warn(fmt::format(
        "the checkpoint was written inside an epoch by {} rank(s), and there are now {}. The epoch goes on from about "
        "the same row, if each rank's batch_size is as it was.",
        logged.size(), placement.world_size));
  }
  state.loop.batch_idx = position.batches();
}

}  // namespace fulmen::detail
