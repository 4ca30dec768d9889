#include <string>

#include <c10/util/Exception.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen::detail {

void refuse_lost_options(const BackwardOptions& options) {
  if (!options.create_graph && !options.gradient.defined() && options.inputs.empty() && !options.retain_graph) return;
  misconfigured(
      "[backward] the module's backward hook would ignore the options given to optimizers.backward. Remove the hook, "
      "or the options.");
}

void refuse_reshaped_parameter() {
  misconfigured(
      "[backward] a parameter got other rows between forward and backward. Change them after backward, as in "
      "on_before_optimizer_step.");
}

void refuse_second_backward() {
  misconfigured(
      "[backward] part of the loss's graph has been differentiated already. Leave loss.backward() out of "
      "training_step, and detach() what it keeps from one batch to the next. In manual optimization, pass "
      "{{.retain_graph = true}} to all but the last backward through one graph.");
}

void run_backward(const at::Tensor& loss, const BackwardOptions& options) {
  if (!loss.requires_grad()) {
    misconfigured(
        "[backward] the loss depends on no parameter that requires a gradient. Remove the detach() or "
        "NoGradGuard, or return std::nullopt from training_step to skip the batch.");
  }
  const auto inputs = options.inputs.empty() ? std::nullopt : std::optional<at::TensorList>{options.inputs};
  try {
    loss.backward(options.gradient, options.retain_graph, options.create_graph, inputs);
  } catch (const c10::Error& error) {
    if (error.msg().find("backward through the graph a second time") == std::string::npos) throw;
    refuse_second_backward();
  }
}

}  // namespace fulmen::detail
