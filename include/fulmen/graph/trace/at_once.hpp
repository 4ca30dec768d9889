#pragma once

// Which calls run at once, outside any recording. They are those that the host may want an answer from, and that need
// nothing which has been put off. What they return becomes an input like any other.

#include <cstddef>
#include <span>

#include <fulmen/graph/trace/inputs.hpp>
#include <fulmen/graph/trace/traits.hpp>

namespace fulmen::detail::graph {

/// For a call without placeholders.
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

/// What an export puts off all the same: a draw, and a view of a weight whose sizes may follow from the inputs'.
inline bool waits_in_export(const Traits& traits, std::span<const c10::IValue> arguments, const Inputs& inputs) {
  if (traits.written.any()) return false;
  return traits.draws ||
         (traits.views && traits.sizes.any() && traits.name != "select" && !inputs.is_fresh(arguments[0].toTensor()));
}

}  // namespace fulmen::detail::graph
