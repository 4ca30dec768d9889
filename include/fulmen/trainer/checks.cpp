#include <cstdint>

#include <c10/util/Type.h>

#include <fulmen/trainer/checks.hpp>

namespace fulmen::detail {

void check_training_options(const RunState& state, Capabilities allowed, bool manual, bool closure) {
  const TrainerOptions& options = state.setup.options;
  const std::int64_t widest = state.accumulation.widest_window();
  if (options.gradient_clip_val > 0 && !allowed.gradient_clipping) {
    misconfigured("[Trainer] the policies do not support gradient clipping, but gradient_clip_val is {}. Set it to 0.",
                  options.gradient_clip_val);
  }
  if ((options.on_non_finite == NonFinite::skip || options.on_non_finite == NonFinite::stop) &&
      allowed.differentiates) {
    misconfigured(
        "[Trainer] on_non_finite cannot hold back an update that the strategy makes within its step. Leave it out.");
  }
  if (options.gradient_clip_val > 0 && manual) {
    misconfigured(
        "[Trainer] gradient_clip_val = {} does not apply in manual optimization. Set it to 0, and call "
        "fulmen::clip_gradients in on_before_optimizer_step.",
        options.gradient_clip_val);
  }
  if (widest > 1 && manual) {
    misconfigured(
        "[Trainer] accumulate_grad_batches = {} does not apply in manual optimization. Set it to 1, and "
        "call optimizers.step when you want an update.",
        widest);
  }
  if (closure && !allowed.closures) {
    misconfigured(
        "[Trainer] LBFGS cannot be used with a loss scaler, or with any policy that refuses closures. Use "
        "another optimizer or other policies.");
  }
  if (closure && !state.accumulation.allows_closures()) {
    misconfigured(
        "[Trainer] accumulate_grad_batches = {} cannot be used with LBFGS, whose closure can repeat only "
        "the last batch. Set it to 1, and use larger batches.",
        widest);
  }
}

void require_exact_type(const std::type_info& is, const std::type_info& passed_as) {
  if (is == passed_as) return;
  misconfigured(
      "[Trainer] the module is a {} but was passed as a {}, whose hooks would run in place of its own. Pass "
      "it as its own type.",
      c10::demangle(is.name()), c10::demangle(passed_as.name()));
}

}  // namespace fulmen::detail
