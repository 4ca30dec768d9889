#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/checkpoint_on_exception.hpp>

namespace fulmen {

void CheckpointOnException::setup(const RunContext& run) {
  if (run.entry_point() == Stage::fit && run.world_size() > 1) {
    detail::misconfigured(
        "[CheckpointOnException] cannot save once one of several ranks has failed. Use a "
        "ModelCheckpoint with train_time_interval.");
  }
  file_.set_up(run);
  is_training_ = false;
}

}  // namespace fulmen
