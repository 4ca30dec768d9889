#include <fulmen/loops/fit.hpp>

namespace fulmen::detail {

void set_epoch_length(RunState& state, std::optional<std::int64_t> batches) {
  state.training_data.set_batches(batches);
  state.loop.batches = batches;
}

void report_lack_of_data(const Position& position) {
  if (position.total_batches() == 0) refuse_empty_data("training");
  warn(
      fmt::format("the training data has no batches for epoch {}, so training ends. Pass a source that can be read "
                  "again, or set max_epochs.",
                  position.epoch()));
}

}  // namespace fulmen::detail
