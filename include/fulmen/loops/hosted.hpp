#pragma once

#include <fulmen/loops/evaluation.hpp>
#include <fulmen/loops/training.hpp>

// Epochs of a loop that the host owns, where no source of batches tells when one begins or ends.

namespace fulmen::detail {

/// Ends the epoch that a host's loop is in, if it is in one, with a validation unless that is `Nothing`.
template <class Run, class Validation = Nothing>
void end_hosted_epoch(Run& run, bool cut_short, [[maybe_unused]] Validation&& validation = {}) {
  RunState& state = state_of(run);
  Progress& progress = state.progress;
  if (progress.next == Next::start_epoch) return;
  const GradientsOn gradients_on;
  start_training(run);
  if (progress.next < Next::epoch_monitors && !progress.exhausted) {
    finish_batch(run);
    if (cut_short) {
      cut_epoch_short(state);
    } else {
      exhaust_epoch(run);
      progress.next = Next::validation;
    }
  }
  if constexpr (Something<Validation>) {
    if (progress.next == Next::validation) evaluate<Stage::validate>(run, validation, /*scheduled=*/true);
  }
  finish_batch(run);
  end_epoch(run);
}

/// Leaves the run ready for a host's next batch.
template <class Run>
void enter_hosted_epoch(Run& run) {
  const Progress& progress = state_of(run).progress;
  start_training(run);
  const bool resumed_at_its_end = progress.exhausted || progress.next >= Next::epoch_monitors;
  if (resumed_at_its_end) end_hosted_epoch(run, /*cut_short=*/false);
  if (progress.next == Next::start_epoch) start_epoch(run);
  finish_batch(run);
}

}  // namespace fulmen::detail
