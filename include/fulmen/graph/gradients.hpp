#pragma once

// Runs a program's backward pass, and hands the gradients to the step's parameters as autograd would.

#include <algorithm>
#include <cstddef>
#include <span>

#include <fulmen/graph/backends/runtime/program.hpp>
#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/trace/step.hpp>

namespace fulmen::detail::graph {

/// Whether a parameter that gets a gradient has a hook from `register_hook`.
inline bool any_has_hooks(const Program& program, const PendingStep& step) {
  return std::ranges::any_of(program.gradients(),
                             [&](const Gradient& gradient) { return has_hooks(step.tensors[gradient.handle]); });
}

/// A parameter that two sections use would get two sums, and so other bits than from autograd.
inline void require_one_gradient_each(const Program& program, const PendingStep& step) {
  const std::span<const Gradient> gradients = program.gradients();
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    const at::Tensor& parameter = step.tensors[gradients[i].handle];
    const auto is_same = [&](const Gradient& other) { return step.tensors[other.handle].is_same(parameter); };
    if (std::ranges::any_of(gradients.first(i), is_same))
      refuse("a loss depends on a parameter both before and after another call of its optimizers");
  }
}

/// Whether the step reads a parameter's memory through that tensor alone, and it still lies where it lay.
inline bool is_sole_reader(const Input& own, const PendingStep& step) {
  if (own.tensor.const_data_ptr() != own.extent.data || own.is_overwritten) return false;
  return own.tensor.storage().use_count() == 2 ||  // its own, and the one that the replayer holds for backward
         std::ranges::none_of(step.inputs.all(),
                              [&](const Input& other) { return &other != &own && other.extent.overlaps(own.extent); });
}

/// The program's update of a parameter, or null if backward cannot make it. Parameters mostly come in order, so the
/// search goes on after the gradient `latest`, which it moves.
inline Update* find_update(Program& program, const PendingStep& step, const at::Tensor& parameter,
                           std::size_t& latest) {
  const std::span<const Gradient> gradients = program.gradients();
  for (std::size_t tries = 0; tries < gradients.size(); ++tries) {
    latest = latest + 1 < gradients.size() ? latest + 1 : 0;
    const Gradient& gradient = gradients[latest];
    if (gradient.input == none || !step.tensors[gradient.handle].is_same(parameter)) continue;
    return is_sole_reader(step.inputs.all()[gradient.input], step) ? program.update_for(latest) : nullptr;
  }
  return nullptr;
}

/// Does what autograd's accumulator would, and tells those who wait for it, as `Ddp` does.
inline void accumulate_gradient(const at::Tensor& leaf, const at::Tensor& gradient) {
  if (at::Tensor& total = leaf.mutable_grad(); total.defined()) {
    const c10::NoGradGuard no_grad;
    total.add_(gradient);
  } else {
    total = gradient;
  }
  if (const auto accumulator = torch::autograd::impl::try_get_grad_accumulator(leaf)) {
    for (const auto& hook : accumulator->post_hooks()) (*hook)({}, {gradient});
  }
}

/// As `Engine::backward`.
inline bool run_program_backward(Program& program, const PendingStep& step, Workspace& workspace,
                                 const at::Tensor& seed, bool checks) {
  const bool hooked = any_has_hooks(program, step);
  const std::size_t count = program.gradients().size();
  for (std::size_t i = 0; checks && i < count; ++i) {
    Update* const update = program.update_for(i);
    checks = update != nullptr;
    if (checks) update->rule = Update::Rule::check, update->is_spoiled = false;
  }
  program.backward(step, workspace, seed, [&](const at::Tensor& leaf, const at::Tensor& gradient) {
    if (is_spent(leaf)) refuse_second_backward();
    if (!leaf.requires_grad()) return;
    if (leaf.sizes() != gradient.sizes()) refuse_reshaped_parameter();
    checks = checks && !hooked && !leaf.grad().defined();
    const bool needs_autograd = hooked || (leaf.grad().defined() && leaf.grad().is_sparse());
    needs_autograd ? leaf.backward(gradient) : accumulate_gradient(leaf, gradient);
  });
  for (std::size_t i = 0; checks && i < count; ++i) checks = !program.update_for(i)->is_spoiled;
  return checks;
}

}  // namespace fulmen::detail::graph
