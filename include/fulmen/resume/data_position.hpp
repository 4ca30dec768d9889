#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/data/cursor.hpp>
#include <fulmen/data/source.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/random.hpp>

// Finds the place in the training data at which a resumed epoch goes on.

namespace fulmen::detail {

/// Brings a source that cannot seek to where a resumed epoch had got, by reading the epoch again.
template <class Source, class Range>
void fast_forward(RunState& state, Cursor<Range>& cursor) {
  if constexpr (!SeekableSource<Source> && !KeepsItsPosition<Source>) {
    const Devices& devices = state.setup.placement.devices;
    const std::int64_t batches = state.position.batches();
    if (state.position.is_resumed() && !InFixedOrder<Source> &&
        !std::exchange(state.training_data.warned_of_rereading, true)) {
      warn(
          fmt::format("the training data cannot seek, so it is read again up to batch {}. The resume is exact only if "
                      "its order follows from LibTorch's generator alone; fulmen's loaders are always exact.",
                      batches));
    }
    if (batches == 0) {
      state.training_data.random_at_epoch_start = random_state(devices);
      return;
    }
    const RandomDetour detour{devices};
    if (!InFixedOrder<Source>) set_random_state(devices, state.training_data.random_at_epoch_start);
    for (std::int64_t skipped = 0; skipped < batches && cursor.advance();) ++skipped;
  }
}

/// The pass that gives the rest of the present epoch.
inline Pass rest_of_epoch(RunState& state) {
  return {.epoch = state.setup.options.overfit_batches.is_zero() ? state.position.epoch() : 0,
          .first_batch = state.position.batches(),
          .seed = state.training_data.seed,
          .skipped_rows = state.training_data.rows.skipped};
}

/// Reads the epoch from its start, and returns how many batches hold the rows that have been trained on.
template <class Source>
std::int64_t batches_with_seen_rows(RunState& state, Source& source, std::int64_t seen) {
  const RandomDetour detour{state.setup.placement.devices};
  set_random_state(state.setup.placement.devices, state.training_data.random_at_epoch_start);
  Pass whole = rest_of_epoch(state);
  whole.first_batch = 0;
  auto&& range = open_pass(source, whole);
  Cursor cursor{range};
  std::int64_t batches = 0;
  std::int64_t rows = 0;
  for (; rows < seen; ++batches) {
    const auto batch = cursor.next();
    if (!batch) break;
    rows += batch_size(*batch).value_or(0);
  }
  if (rows <= seen) return batches;
  misconfigured(
      "[Trainer] the checkpoint was written after {} rows of an epoch, but no batch of this data ends there. Use the "
      "batches that the run had, or one of fulmen's loaders, or resume from an epoch's end.",
      seen);
}

/// Counts a resumed epoch in the batches that the data has now, so that no row is skipped or repeated.
template <class Source>
void follow_new_batches(RunState& state, Source& source) {
  Position& position = state.position;
  EpochRows& rows = state.training_data.rows;
  const auto old_rows = std::exchange(rows.per_batch, batch_rows_of(source));
  const auto old_length = std::exchange(state.training_data.saved_batches, std::nullopt);
  const auto length = state.training_data.batches;
  if ((position.batches() == 0 && rows.skipped == 0) || position.is_exhausted()) return;
  if (old_rows && rows.per_batch && old_rows != rows.per_batch) {
    const std::int64_t done =
        (std::min(position.batches(), unlimited / 2 / (*old_rows + 1)) * *old_rows) + rows.skipped;
    position.renumber(done / *rows.per_batch);
    rows.skipped = done % *rows.per_batch;
  } else if (!old_length || !length || old_length == length || KeepsItsPosition<Source>) {
    return;
  } else if (!rows.per_batch && rows.seen && state.setup.placement.world_size == 1) {
    if constexpr (!RowLoader<Source>) position.renumber(batches_with_seen_rows(state, source, *rows.seen));
  } else {
    warn(fmt::format(
        "the checkpoint was written after batch {} of {}, but the epoch now has {}. It goes on from that batch, so "
        "it may skip or repeat rows.",
        position.batches(), *old_length, *length));
  }
  state.loop.batch_idx = position.batches();
}

}  // namespace fulmen::detail
