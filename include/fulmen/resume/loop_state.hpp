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

inline EpochRows saved_rows(const State& saved) {
  constexpr std::int64_t most = std::int64_t{1} << 40;
  const auto count = [&](const char* key) {
    return saved.at(key).is_none() ? std::nullopt : std::optional{saved_count(saved, key, most)};
  };
  return {
      .per_batch = count("per_batch"), .skipped = count("skipped").value_or(0), .seen = count("seen"), .pending = {}};
}

inline State save_loop_state(RunState& state) {
  const TrainingData& data = state.training_data;
  const State rows{{"per_batch", data.rows.per_batch}, {"skipped", data.rows.skipped}, {"seen", data.rows.seen}};
  State progress = state.position.state();
  progress["seconds"] = state.stops.seconds();
  return {{"progress", std::move(progress)},
          {"optimizers", state.accumulation.state()},
          {"logged", state.logbook.state()},
          {"validated_batches", state.logbook.evaluated_batches(Stage::validate)},
          {"data_seed", data.seed},
          {"validation_seeds", data.validation_seeds},
          {"epoch_batches", data.saved_batches ? data.saved_batches : data.batches},
          {"epoch_rows", rows},
          {"random", state.main_random.is_none() ? random_state(state.setup.placement.devices) : state.main_random},
          {"random_at_epoch_start", data.random_at_epoch_start}};
}

inline void load_loop_state(RunState& state, const State& saved) {
  state.position = Position::resumed_from(saved.at("progress"));
  state.stops.resume_clock(saved.at("progress").at("seconds").as<double>());
  state.loop.batch_idx = state.position.batches();
  state.accumulation.enter_epoch(state.position.epoch());
  state.accumulation.load(saved.at("optimizers"));
  state.logbook.load(saved.at("logged"));
  state.logbook.evaluated_batches(Stage::validate) = saved_count(saved, "validated_batches");
  TrainingData& data = state.training_data;
  data.seed = saved.at("data_seed").as<std::optional<std::uint64_t>>();
  data.validation_seeds = saved.at("validation_seeds").as<Seeds>();
  data.random_at_epoch_start = saved.at("random_at_epoch_start");
  data.saved_batches = saved.at("epoch_batches").as<std::optional<std::int64_t>>();
  data.rows = saved_rows(saved.at("epoch_rows"));
}

/// For a state that another number of ranks wrote, each of which had `logged` some values. The gradients that they had
/// accumulated are dropped, and those batches are done again.
inline void adapt_to_world_size(RunState& state, const State::List& logged) {
  const Placement& placement = state.setup.placement;
  Position& position = state.position;
  state.logbook.current() = LoggedValues::merge(logged, 0);

  if (placement.global_rank != 0) {  // rank 0 carries the totals of all
    for (Series& series : state.logbook.current()) series.clear_total();
  }
  state.training_data.saved_batches.reset();
  state.training_data.rows.seen.reset();
  for (OptimizerProgress& optimizer : state.accumulation.optimizers()) optimizer.reset_window();
  if (!position.is_in_epoch() || position.is_exhausted()) return;
  position.drop_window();
  if (!state.training_data.rows.per_batch) {
    position.renumber(position.batches() * std::ssize(logged) / placement.world_size);
    warn(fmt::format(
        "the checkpoint was written inside an epoch by {} rank(s), and there are now {}. The epoch goes on from about "
        "the same row, if each rank's batch_size is as it was.",
        logged.size(), placement.world_size));
  }
  state.loop.batch_idx = position.batches();
}

}  // namespace fulmen::detail
