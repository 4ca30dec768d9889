#include <fulmen/resume/data_position.hpp>

namespace fulmen::detail {

Pass rest_of_epoch(RunState& state) {
  return {.epoch = state.setup.options.overfit_batches.is_zero() ? state.position.epoch() : 0,
          .first_batch = state.position.batches(),
          .seed = state.training_data.seed(),
          .skipped_rows = state.training_data.rows().skipped};
}

}  // namespace fulmen::detail
