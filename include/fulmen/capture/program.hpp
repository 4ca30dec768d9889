#pragma once

#include <cstddef>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/EmptyTensor.h>
#include <c10/core/GradMode.h>

#include <fulmen/capture/memory.hpp>
#include <fulmen/capture/passes/dead_code.hpp>
#include <fulmen/capture/passes/direct_kernels.hpp>
#include <fulmen/capture/passes/out_variants.hpp>
#include <fulmen/core/errors.hpp>
#include <fulmen/precision/autocast.hpp>

namespace fulmen::detail::capture {

inline Trace optimized(Trace trace) {
  drop_dead_code(trace);
  for (std::vector<Instruction>* pass : {&trace.forward, &trace.backward}) {
    use_direct_kernels(*pass, trace.blocks);
    use_out_variants(*pass);
  }
  return trace;
}

/// `clone`, which for a loss on the host would take longer than most of a small step's operations.
inline at::Tensor copy_of(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || tensor.numel() != 1) return tensor.clone();
  at::Tensor copy = at::detail::empty_cpu(tensor.sizes(), tensor.scalar_type());
  std::memcpy(copy.mutable_data_ptr(), tensor.const_data_ptr(), tensor.itemsize());
  return copy;
}

/// A trace that is ready to run, without autograd and without the module's code.
class Program {
 public:
  explicit Program(const Trace& recorded)
      : trace_{optimized(recorded)}, plan_{plan_memory(trace_)}, memory_{trace_, plan_} {
    for (const Instruction* instruction : instructions_of(trace_)) frames_.push_back(frame_of(*instruction));
    for (const View& output : trace_.outputs) outputs_.push_back(memory_.tensor(output));
  }

  [[nodiscard]] Memory& memory() { return memory_; }

  /// Runs forward on what the memory is bound to. False if it stopped at a guard.
  [[nodiscard]] bool forward() {
    const c10::impl::ExcludeDispatchKeyGuard plain{above_kernels};
    memory_.refill();
    return run(trace_.forward, 0);
  }

  /// What forward returned and logged. The next forward overwrites it.
  [[nodiscard]] const std::vector<at::Tensor>& outputs() const { return outputs_; }

  /// Runs backward, given the gradient of the loss.
  void backward(const at::Tensor& seed) {
    const c10::impl::ExcludeDispatchKeyGuard plain{above_kernels};
    memory_.borrow(trace_.seed, seed.data_ptr());
    for (const auto& view : trace_.gradients) {
      if (!view) continue;
      if (plan_.allocated_by_kernel[view->block]) {
        memory_.release(view->block);
      } else {
        memory_.make_private(view->block);
      }
    }
    run(trace_.backward, trace_.forward.size());
  }

  /// What backward computed for a leaf, to keep. It is undefined if the leaf has none.
  [[nodiscard]] at::Tensor gradient(std::size_t leaf) const {
    return trace_.gradients[leaf] ? memory_.share(*trace_.gradients[leaf]) : at::Tensor{};
  }

 private:
  static constexpr c10::DispatchKeySet above_kernels =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;

  [[nodiscard]] Frame frame_of(const Instruction& instruction) const {
    Frame frame;
    for (const auto& operand : instruction.operands) {
      frame.tensors.push_back(operand ? memory_.tensor(operand->view) : at::Tensor{});
    }
    auto tensor = frame.tensors.begin();
    for (const c10::IValue& argument : instruction.arguments) {
      frame.arguments.push_back(map_operands(argument, [&](const at::Tensor&) { return *tensor++; }));
    }
    return frame;
  }

  bool run(const std::vector<Instruction>& instructions, std::size_t index) {
    for (const Instruction& instruction : instructions) {
      if (instruction.kernel != nullptr) {
        instruction.kernel(frames_[index]);
      } else {
        dispatch(instruction, frames_[index]);
        if (instruction.answer && stack_.back().toBool() != *instruction.answer) return false;
        stack_.clear();
      }
      for (const std::size_t block : plan_.released[index++]) memory_.release(block);
    }
    return true;
  }

  void dispatch(const Instruction& instruction, const Frame& frame) {
    const c10::AutoGradMode grad_mode{instruction.grad_mode};
    std::optional<Autocast> autocast;
    if (instruction.autocast) autocast.emplace(trace_.device, *instruction.autocast);
    stack_.assign(frame.arguments.begin(), frame.arguments.end());
    instruction.op.redispatchBoxed(instruction.keys, &stack_);
    auto view = instruction.results.begin();
    for (const c10::IValue& value : stack_) {
      for_each_operand(value, [&](const at::Tensor& result) {
        if (view == instruction.results.end()) return;
        if (*view) adopt(instruction, **view, result);
        ++view;
      });
    }
    if (view != instruction.results.end()) refuse_result(instruction);
  }

  void adopt(const Instruction& instruction, const View& view, const at::Tensor& result) {
    if (!view.describes(result) || result.storage().nbytes() < trace_.blocks[view.block].bytes) {
      refuse_result(instruction);
    }
    memory_.hold(view.block, result.storage());
  }

  // The step is half done and may have changed buffers, so it is too late to run it eagerly.
  [[noreturn]] static void refuse_result(const Instruction& instruction) {
    misconfigured(
        "[Captured] {} returned another shape than when it was recorded, though it is not tagged "
        "dynamic_output_shape. Train with SingleDevice.",
        name_of(instruction.op));
  }

  Trace trace_;
  MemoryPlan plan_;
  Memory memory_;
  std::vector<Frame> frames_;
  std::vector<at::Tensor> outputs_;
  c10::Stack stack_;
};

}  // namespace fulmen::detail::capture
