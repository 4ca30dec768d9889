#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/scalar_tensor.h>
#include <c10/util/FunctionRef.h>

#include <fulmen/loops/update/non_finite.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/tensor/gradients.hpp>

// One update of one optimizer, as automatic and manual optimization share it.

namespace fulmen::detail {

template <class Parts, class Optimizer>
void zero_gradients(Parts& parts, Optimizer& optimizer, [[maybe_unused]] const std::int64_t optimizer_idx) {
  notify<hooks::on_before_zero_grad>(parts, optimizer);
  if constexpr (module_has_v<hooks::optimizer_zero_grad, Parts>) {
    call_on<hooks::optimizer_zero_grad>(parts, parts.module, optimizer, optimizer_idx);
  } else {
    optimizer.zero_grad();
  }
}

/// The suffix of the logged norms' names, which tells several optimizers apart.
std::string norm_suffix(const RunContext& run, std::size_t optimizers, std::int64_t optimizer_idx);

void log_norm(RunContext& run, const std::string& name, const ScalarValue& norm);

/// Logs the norms as tensors, so that they stay on their device.
void log_norms(RunContext& run, const GradientNorms& norms, const std::string& suffix);

template <class Parts, class Optimizer>
void log_gradient_norms(Parts& parts, Optimizer& optimizer, std::int64_t optimizer_idx) {
  const std::string suffix = norm_suffix(parts.run, Parts::Optimizers::size, optimizer_idx);
  const double order = *parts.run.options().track_grad_norm;
  if constexpr (module_has_v<hooks::log_grad_norm, Parts>) {
    Metrics norms;
    for (const auto& [name, norm] : parts.policies.track_grad_norm(optimizer, order)) norms[name + suffix] = norm;
    if (!norms.empty()) call_on<hooks::log_grad_norm>(parts, parts.module, std::as_const(norms));
  } else if constexpr (any_callback_v<calls::track_grad_norm, typename Parts::Policies::Observers>) {
    const Metrics norms = parts.policies.track_grad_norm(optimizer, order);
    const auto site = parts.state.logbook.in_hook(hooks::log_grad_norm::site);
    for (const auto& [name, norm] : norms) log_norm(parts.run, name + suffix, norm);
  } else {
    const GradientNorms norms = parts.policies.measure_gradients(optimizer, order);
    const auto site = parts.state.logbook.in_hook(hooks::log_grad_norm::site);
    log_norms(parts.run, norms, suffix);
  }
}

/// An optimizer that was given the wrong tensors would step for ever, and change nothing.
void warn_if_unreached(const std::vector<at::Tensor>& parameters, std::int64_t optimizer_idx);

/// Turns what a window has accumulated into the gradients that the optimizer is to use. False if there are none.
template <class Parts, class Optimizer>
bool finish_gradients(Parts& parts, Optimizer& optimizer, const std::int64_t optimizer_idx) {
  OptimizerProgress& progress = parts.state.accumulation.optimizer(optimizer_idx);
  const GradientWindow total = parts.policies.reduce_gradients(optimizer, progress.window());
  if constexpr (!Parts::capabilities.differentiates && !Parts::capabilities.shards_state) {
    if (total.weight > 0 && progress.take_first_gradients()) {
      warn_if_unreached(optim::parameters(optimizer), optimizer_idx);
    }
  }
  if (total.weight > 0 && total.weight != total.divisor) {
    scale_gradients(optim::parameters(optimizer), total.divisor / total.weight);
  }
  // Gradients that a hook has zeroed, not cleared, would still let momentum and decay move the weights.
  if (total.weight == 0 && !progress.steps_regardless()) drop_gradients(optim::parameters(optimizer));
  parts.policies.unscale_gradients(optimizer);
  notify<hooks::on_before_optimizer_step>(parts, optimizer, optimizer_idx);
  if (parts.run.options().track_grad_norm) log_gradient_norms(parts, optimizer, optimizer_idx);

  const Clipping clipping{.algorithm = parts.run.options().gradient_clip_algorithm,
                          .limit = parts.run.options().gradient_clip_val};
  if constexpr (module_has_v<hooks::configure_gradient_clipping, Parts>) {
    call_on<hooks::configure_gradient_clipping>(parts, parts.module, optimizer, clipping, optimizer_idx);
  } else {
    parts.policies.clip_gradients(optimizer, clipping);
  }
  return total.weight > 0;
}

/// Closes an optimizer's window. `compute` adds the last gradients and returns the loss; an optimizer such as LBFGS
/// calls it many times, and only the first of those logs. Returns whether weights changed.
template <class Parts, class Optimizer>
bool update(Parts& parts, Optimizer& optimizer, std::int64_t optimizer_idx, c10::function_ref<at::Tensor()> compute) {
  bool computed = false;
  bool had_gradients = false;
  bool loss_was_spoiled = false;
  UpdateGuard guard{parts, optimizer, optimizer_idx};
  const TrainerOptions& options = parts.run.options();
  auto closure = [&]() -> at::Tensor {
    const c10::AutoGradMode gradients_on{true};  // a hook that steps may well have turned them off
    const auto trial = parts.state.logbook.muted(computed && !options.lightning_compatible);
    at::Tensor loss = compute();
    had_gradients = finish_gradients(parts, optimizer, optimizer_idx);
    guard.check_gradients();
    if (options.on_non_finite == NonFinite::stop && loss.defined()) loss_was_spoiled |= !is_finite(loss);

    computed = true;
    if constexpr (may_need_closure_v<Optimizer>) {
      if (!loss.defined()) return at::scalar_tensor(0.0);
    }
    return loss;
  };
  const bool stepped = parts.policies.optimizer_step(optimizer, closure, optimizer_idx);
  if (!computed) {
    misconfigured(
        "[optimizer_step] the closure was not called, so training_step did not run. Call closure() before "
        "optimizer.step().");
  }

  const bool was_spoiled = guard.finish();
  // A loss scaler overflows now and then by design.
  if (was_spoiled && options.on_non_finite == NonFinite::stop &&
      (loss_was_spoiled || loss_scale(parts).value_or(stepped ? 0 : 1) < 1))
    parts.run.request_stop(StopReason::non_finite);
  if constexpr (Parts::capabilities.differentiates) {
    if (options.on_non_finite != NonFinite::warn) require_finite_weights(parts.run, optim::parameters(optimizer));
  }

  const bool updated = stepped && had_gradients && !was_spoiled;
  parts.state.accumulation.optimizer(optimizer_idx).close_window(updated);
  return updated;
}

}  // namespace fulmen::detail
