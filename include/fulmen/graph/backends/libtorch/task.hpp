#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/base/errors.hpp>
#include <fulmen/graph/backends/runtime/memory.hpp>
#include <fulmen/graph/trace/call.hpp>

namespace fulmen::detail::graph::libtorch {

/// Runs one of LibTorch's operations on a program's memory, and adopts what it returns.
class Task {
 public:
  Task(Node node, const Graph& graph, Memory& memory) : node_{std::move(node)} {
    const auto is_data_dependent = [&](const View& view) { return graph.values[view.value].is_data_dependent; };
    for (const View& view : node_.reads)
      operands_.push_back(is_data_dependent(view) ? at::Tensor{} : memory.tensor_for(view));
    for (const View& view : node_.writes) is_data_dependent_.push_back(is_data_dependent(view));
  }

  /// Call it whenever the sizes have changed.
  void prepare() const {
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      if (!node_.reads[i].is_constant()) node_.reads[i].shape(*operands_[i].unsafeGetTensorImpl());
    }
  }

  void run(Memory& memory, std::span<const StepNumber> numbers, c10::Stack& stack) const {
    const Invocation& invocation = *node_.invocation;
    stack.clear();
    push(invocation.arguments, stack, [&](std::size_t i) -> const at::Tensor& {
      if (!operands_[i].defined()) return memory.held(node_.reads[i].value);
      memory.refresh(node_.reads[i].value);
      return operands_[i];
    });
    for (const auto& [i, link] : node_.links)
      stack[i] = with_type_of(stack[i], link.applied_to(numbers[link.number].value));
    const DispatchStateGuard as_recorded{invocation.state};
    invocation.op.callBoxed(stack);
    if (node_.is_assertion && stack[0].toScalar().toBool() != invocation.results[0].value.toScalar().toBool())
      refuse("a test of values within LibTorch has another outcome than in the recording");
    for (std::size_t i = 0; i < invocation.results.size(); ++i) {
      const auto& written = invocation.results[i].tensors;
      for (std::size_t k = 0; k < written.size(); ++k) {
        if (written[k] != none)
          adopt(memory, written[k], (stack[i].isList() ? stack[i].toListRef().at(k) : stack[i]).toTensor());
      }
    }
    stack.clear();
  }

 private:
  static bool lies_as(const View& view, const at::Tensor& result) {
    for (std::size_t d = 0; d < view.dim(); ++d) {
      if (result.sizes()[d] != 1 && result.strides()[d] != view.strides[d].value()) return false;
    }
    return result.storage_offset() == view.offset.value();
  }

  void adopt(Memory& memory, std::size_t index, const at::Tensor& result) const {
    const View& view = node_.writes[index];
    if (!is_data_dependent_[index] &&
        (!result.defined() || !view.sizes.have_values(result.sizes()) || result.scalar_type() != view.type)) {
      misconfigured(
          "[training_step] {} returned another shape than before, for arguments of the same shapes. Tag it "
          "dynamic_output_shape, or use SingleDevice.",
          name_of(node_.invocation->op));
    }
    if (is_data_dependent_[index] || lies_as(view, result))
      return memory.hold(view.value, result);  // NOLINT(*-void-value)
    // LibTorch may choose another layout for other sizes.
    const at::Tensor room = at::empty({memory.bytes_of(view.value)}, result.options().dtype(at::kByte));
    memory.hold(view.value, view.over(room.storage()).copy_(result));
  }

  Node node_;
  std::vector<at::Tensor> operands_;     // undefined for one whose size depends on the data
  std::vector<bool> is_data_dependent_;  // by result
};

}  // namespace fulmen::detail::graph::libtorch
