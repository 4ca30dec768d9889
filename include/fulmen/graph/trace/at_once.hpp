#pragma once

// Some calls on real tensors run at once, outside any recording: writes, views, draws, questions, and work on what the
// host has just made. What they return becomes an input like any other.

#include <span>

#include <fulmen/graph/trace/step.hpp>
#include <fulmen/graph/trace/traits.hpp>

namespace fulmen::detail::graph {

/// Whether a call that has no placeholders runs at once. None does that would make a history.
inline bool runs_at_once(const c10::OperatorHandle& op, const Traits& traits, std::span<const c10::IValue> arguments,
                         const Inputs& inputs) {
  bool has_tensors = false;
  bool requires_grad = false;
  for_each_tensor_in(arguments, [&](const at::Tensor& tensor) {
    has_tensors = true;
    requires_grad |= tensor.requires_grad();
  });
  if (traits.detaches && is_spent(arguments[0].toTensor())) requires_grad = false;
  if (requires_grad && (traits.transposes || (c10::GradMode::is_enabled() && !traits.answers))) return false;
  bool ready =
      !traits.has(swaps_memory) && traits.is_trusted && (!op.schema().returns().empty() || traits.written.any());
  for_each_tensor_in(arguments, [&](const at::Tensor& tensor) { ready = ready && is_plain(tensor); });
  if (!ready || traits.written_by(arguments).any()) return ready && traits.statistics.none();

  // A linear layer transposes its weight, frozen or not, and a real view would take longer than the product.
  if (traits.views) return !requires_grad && (!traits.transposes || inputs.is_fresh(arguments[0].toTensor()));
  if (traits.answers || traits.draws || traits.uses_pointers || traits.is_data_dependent(arguments)) return true;
  // `torch::tensor` fills an empty tensor through a pointer. One of no size is more likely to be an `out` argument.
  if (!has_tensors) return traits.has(allocates) && c10::multiply_integers(arguments[0].toDimVector()) > 0;
  for_each_tensor_in(arguments, [&](const at::Tensor& tensor) { ready &= inputs.is_fresh(tensor); });
  return ready;
}

/// Whether an export puts such a call off all the same: a draw, or a view of a weight whose sizes may follow from the
/// inputs'.
inline bool waits_in_export(const Traits& traits, std::span<const c10::IValue> arguments, const Inputs& inputs) {
  if (traits.written.any()) return false;
  return traits.draws ||
         (traits.views && traits.sizes.any() && traits.name != "select" && !inputs.is_fresh(arguments[0].toTensor()));
}

/// For an export, which must leave the module as it is.
[[noreturn]] inline void refuse_buffer_change(const c10::OperatorHandle& op) {
  refuse("{} changes a buffer. Call eval() on the module, or take the state as an input and return the next",
         name_of(op));
}

/// Saves the inputs that a call is about to overwrite, since the calls that were put off have yet to read them.
inline void prepare_writes(const CaughtCall& caught, const Traits& traits, PendingStep& step) {
  const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
  for_each_tensor_at(traits.written_by(caught.arguments), caught.arguments, [&](const at::Tensor& tensor) {
    if (step.is_export && !step.inputs.is_fresh(tensor)) refuse_buffer_change(caught.op);
    if (traits.reshapes && step.inputs.is_used(tensor))
      refuse("{} changes the shape of a tensor that the step has used", name_of(caught.op));
    if (!traits.views_in_place) step.inputs.prepare_write(tensor);
  });
}

/// Runs a call. If all its tensors are fresh, so are its results.
inline void run_and_note_fresh(const CaughtCall& caught, Inputs& inputs) {
  bool is_fresh = true;
  for_each_tensor_in(caught.arguments, [&](const at::Tensor& tensor) { is_fresh &= inputs.is_fresh(tensor); });
  caught.run();
  if (!is_fresh) return;
  for_each_tensor_in(std::span{caught.stack}.last(caught.op.schema().returns().size()), [&](const at::Tensor& result) {
    if (result.has_storage()) inputs.note_fresh(result);
  });
}

}  // namespace fulmen::detail::graph
