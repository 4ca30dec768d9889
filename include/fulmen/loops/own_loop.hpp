#pragma once

#include <fulmen/loops/evaluation.hpp>
#include <fulmen/loops/training.hpp>

// Epochs of a loop that the user writes, where no source of batches tells when one begins or ends.

namespace fulmen::detail {

/// Ends the present epoch, if there is one, with a validation unless that is `Nothing`.
template <class Parts, class Validation = Nothing>
void end_own_epoch(Parts& parts, bool cut_short, [[maybe_unused]] Validation&& validation = {}) {
  const Position& position = parts.state.position;
  if (!position.is_in_epoch()) return;
  const GradientsOn gradients_on;
  start_training(parts);
  if (!position.is_ending_epoch() && !position.is_exhausted()) {
    end_batch(parts);
    cut_short ? cut_epoch_short(parts) : exhaust_data(parts, /*may_validate=*/true);
  }
  if constexpr (Something<Validation>) {
    if (position.next() == Next::validation) evaluate<Stage::validate>(parts, validation, /*scheduled=*/true);
  }
  end_batch(parts);
  end_epoch(parts);
}

/// Leaves the run ready for the user's next batch.
template <class Parts>
void enter_own_epoch(Parts& parts) {
  const Position& position = parts.state.position;
  start_training(parts);
  const bool resumed_at_its_end = position.is_exhausted() || position.is_ending_epoch();
  if (resumed_at_its_end) end_own_epoch(parts, /*cut_short=*/false);
  if (!position.is_in_epoch()) start_epoch(parts);
  end_batch(parts);
}

}  // namespace fulmen::detail
