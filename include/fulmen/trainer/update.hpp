#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/scalar_tensor.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/tensor/clipping.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/trainer/non_finite.hpp>
#include <fulmen/trainer/optimizer_set.hpp>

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

template <class Parts, class Optimizer>
void log_gradient_norms(Parts& parts, Optimizer& optimizer, std::int64_t optimizer_idx) {
  const std::string suffix =
      Parts::Optimizers::size > 1 ? fmt::format("{}optimizer_idx_{}", parts.run.group_separator(), optimizer_idx) : "";
  const double order = *parts.run.options().track_grad_norm;
  const auto log = [&](const std::string& name, const ScalarValue& norm) {
    const auto site = parts.state.logbook.in_hook(hooks::log_grad_norm::site);
    parts.run.log(name + suffix, norm, {.batch_size = 1, .on_epoch = true, .on_step = true});
  };
  if constexpr (module_has_v<hooks::log_grad_norm, Parts>) {
    Metrics norms;
    for (const auto& [name, norm] : parts.policies.track_grad_norm(optimizer, order)) norms[name + suffix] = norm;
    if (!norms.empty()) call_on<hooks::log_grad_norm>(parts, parts.module, std::as_const(norms));
  } else if constexpr (any_callback_v<calls::track_grad_norm, typename Parts::Policies::Observers>) {
    for (const auto& [name, norm] : parts.policies.track_grad_norm(optimizer, order)) log(name, norm);
  } else {  // nobody needs them as numbers, so they stay on their device
    const GradientNorms norms = parts.policies.measure_gradients(optimizer, order);
    for (std::int64_t i = 0; const std::string& name : norms.names) log(name, norms.values[i++]);
  }
}

/// An optimizer that was given the wrong tensors would step for ever, and change nothing.
inline void warn_if_unreached(const std::vector<at::Tensor>& parameters, std::int64_t optimizer_idx) {
  const auto trainable = [](const at::Tensor& each) { return each.requires_grad(); };
  const auto reached = [](const at::Tensor& each) { return each.grad().defined(); };
  if (std::ranges::none_of(parameters, trainable) || std::ranges::any_of(parameters, reached)) return;
  warn(fmt::format(
      "the loss depends on none of the parameters of optimizer {}, so its first update changes nothing. Check that the "
      "layers in training_step come from register_module, and that the optimizer has their parameters.",
      optimizer_idx));
}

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
template <class Parts, class Optimizer, class Compute>
bool update(Parts& parts, Optimizer& optimizer, std::int64_t optimizer_idx, Compute&& compute) {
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
