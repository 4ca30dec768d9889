#include <fulmen/loops/training.hpp>

namespace fulmen::detail {

void warn_if_never_stepped(const RunContext& run) {
  if (run.current_epoch() > 0 || run.global_step() > 0 || run.gradient_window().weight == 0) return;
  warn(
      "the epoch ran backward, but never optimizers.step(i). Calling step on an optimizer itself passes by unscaling, "
      "hooks and global_step.");
}

}  // namespace fulmen::detail
