#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include <ATen/ops/scalar_tensor.h>

#include <fulmen/core/clipping.hpp>
#include <fulmen/core/gradients.hpp>
#include <fulmen/core/holders.hpp>
#include <fulmen/hooks/dispatch.hpp>
#include <fulmen/loops/optimizer_set.hpp>

// One update of one optimizer, as automatic and manual optimization share it.

namespace fulmen::detail {

inline OptimizerProgress& progress_of(RunContext& run, std::int64_t optimizer_idx) {
  return state_of(run).optimizers[static_cast<std::size_t>(optimizer_idx)];
}

template <class Run, class Optimizer>
void zero_gradients(Run& run, Optimizer& optimizer, [[maybe_unused]] const std::int64_t optimizer_idx) {
  notify<hooks::on_before_zero_grad>(run, optimizer);
  if constexpr (module_has_v<hooks::optimizer_zero_grad, Run>) {
    call_on<hooks::optimizer_zero_grad>(run, run.module(), optimizer, optimizer_idx);
  } else {
    optimizer.zero_grad();
  }
}

template <class Run, class Optimizer>
void log_gradient_norms(Run& run, Optimizer& optimizer, std::int64_t optimizer_idx) {
  const std::string suffix =
      Run::Optimizers::size > 1 ? fmt::format("{}optimizer_idx_{}", state_of(run).group_separator, optimizer_idx) : "";
  Metrics norms;
  for (const auto& [name, norm] : run.accelerator().track_grad_norm(optimizer, *run.options().track_grad_norm)) {
    norms[name + suffix] = norm;
  }
  if (norms.empty()) return;
  if constexpr (module_has_v<hooks::log_grad_norm, Run>) {
    call_on<hooks::log_grad_norm>(run, run.module(), std::as_const(norms));
  } else {
    const ScopedValue site{state_of(run).logbook.site, &hooks::log_grad_norm::site};
    for (const auto& [name, norm] : norms) run.log(name, norm, {.batch_size = 1, .on_epoch = true, .on_step = true});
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
template <class Run, class Optimizer>
bool finish_gradients(Run& run, Optimizer& optimizer, const std::int64_t optimizer_idx) {
  auto& accelerator = run.accelerator();
  const GradientWindow total = accelerator.reduce_gradients(optimizer, progress_of(run, optimizer_idx).window);
  if constexpr (!std::remove_reference_t<decltype(accelerator)>::capabilities.differentiates) {
    if (total.weight > 0 && !std::exchange(progress_of(run, optimizer_idx).reach_checked, true)) {
      warn_if_unreached(optim::parameters(optimizer), optimizer_idx);
    }
  }
  if (total.weight > 0 && total.weight != total.divisor) {
    scale_gradients(optim::parameters(optimizer), total.divisor / total.weight);
  }
  // Gradients that a hook has zeroed, not cleared, would still let momentum and decay move the weights.
  if (total.weight == 0 && !run.options().lightning_compatible) drop_gradients(optim::parameters(optimizer));
  accelerator.unscale_gradients(optimizer);
  notify<hooks::on_before_optimizer_step>(run, optimizer, optimizer_idx);
  if (run.options().track_grad_norm) log_gradient_norms(run, optimizer, optimizer_idx);

  const Clipping clipping{.algorithm = run.options().gradient_clip_algorithm, .limit = run.options().gradient_clip_val};
  if constexpr (module_has_v<hooks::configure_gradient_clipping, Run>) {
    call_on<hooks::configure_gradient_clipping>(run, run.module(), optimizer, clipping, optimizer_idx);
  } else {
    accelerator.clip_gradients(optimizer, clipping);
  }
  return total.weight > 0;
}

/// Closes an optimizer's window. `compute` adds the last gradients and returns the loss; an optimizer such as LBFGS
/// calls it many times. Returns whether weights changed.
template <class Run, class Optimizer, class Compute>
bool update(Run& run, Optimizer& optimizer, std::int64_t optimizer_idx, Compute&& compute) {
  bool computed = false;
  bool had_gradients = false;
  auto closure = [&]() -> at::Tensor {
    const c10::AutoGradMode gradients_on{true};  // a hook that steps may well have turned them off
    at::Tensor loss = compute();
    had_gradients = finish_gradients(run, optimizer, optimizer_idx);
    computed = true;
    if constexpr (may_need_closure_v<Optimizer>) {
      if (!loss.defined()) return at::scalar_tensor(0.0);
    }
    return loss;
  };
  const bool stepped = run.accelerator().optimizer_step(optimizer, closure, optimizer_idx);
  if (!computed) {
    misconfigured(
        "[optimizer_step] the closure was not called, so training_step did not run. Call closure() before "
        "optimizer.step().");
  }

  OptimizerProgress& progress = progress_of(run, optimizer_idx);
  progress.window = {};
  const bool updated = stepped && had_gradients;
  if (updated || run.options().lightning_compatible) {
    ++progress.updates;
    progress.schedule_due = true;
  }
  return updated;
}

}  // namespace fulmen::detail
