#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include <fulmen/capture/kernels.hpp>
#include <fulmen/capture/passes/out_variants.hpp>

namespace fulmen::detail::capture {

/// Up to here LibTorch uses one thread too, and the time goes to preparation more than to the width of vectors.
inline constexpr std::int64_t largest_direct_loop = 32768;

inline bool is_contiguous(const View& view) {
  std::int64_t stride = 1;
  for (std::size_t d = view.sizes.size(); d-- > 0; stride *= view.sizes[d]) {
    if (view.sizes[d] != 1 && view.strides[d] != stride) return false;
  }
  return true;
}

/// Whether all operands lie as the result does, so that one loop over memory serves.
inline bool is_one_loop(const Instruction& instruction, const View& out) {
  return out.numel() <= largest_direct_loop && is_contiguous(out) &&
         std::ranges::all_of(instruction.operands, [&](const auto& operand) {
           const View& view = operand->view;
           return view.type == out.type && view.sizes == out.sizes && is_contiguous(view);
         });
}

inline bool is_number(const c10::IValue& value, double number) {
  return (value.isInt() || value.isDouble()) && value.toScalar().toDouble() == number;
}

template <class T>
Kernel direct_kernel(const Instruction& instruction, const View& out) {
  const auto is = [&](std::string_view name) { return is_one_of(instruction.op, {name}); };
  const auto& arguments = instruction.arguments;
  const auto& operands = instruction.operands;
  if (is("mm") && arguments.size() == 2) return kernels::mm;
  if (is("_log_softmax")) return kernels::log_softmax;
  if (is("_log_softmax_backward_data")) return kernels::log_softmax_backward;
  if (is("nll_loss_forward")) return kernels::nll_loss;
  if (is("nll_loss_backward")) return kernels::nll_loss_backward;
  if (is("sum") && arguments.size() == 4 && arguments[1].isList() && operands[0]->view.type == out.type) {
    return kernels::sum;
  }
  if (is("addmm") && is_number(arguments[3], 1) && is_number(arguments[4], 1)) {
    const View& bias = operands[0]->view;
    const bool is_row = bias.sizes.size() == 1 && bias.sizes[0] == out.sizes[1] && is_contiguous(bias);
    return is_row && is_contiguous(out) ? kernels::linear : nullptr;
  }
  if (!std::ranges::all_of(operands, [](const auto& operand) { return operand.has_value(); })) return nullptr;
  if (!is_one_loop(instruction, out)) return nullptr;
  if (is("clone")) return kernels::copy;
  if (is("relu")) return kernels::relu<T>;
  if (operands.size() != 2) return nullptr;
  if (is("threshold_backward") && is_number(arguments[2], 0)) return kernels::binary<T, kernels::ReluBackward>;
  if (is("add") && is_number(arguments[2], 1)) return kernels::binary<T, std::plus<T>>;
  if (is("sub") && is_number(arguments[2], 1)) return kernels::binary<T, std::minus<T>>;
  if (is("mul")) return kernels::binary<T, std::multiplies<T>>;
  return nullptr;
}

/// Calls the hot operations of small networks unboxed, or replaces them by a plain loop.
inline void use_direct_kernels(std::vector<Instruction>& instructions, const std::vector<Block>& blocks) {
  for (Instruction& instruction : instructions) {
    if (instruction.results.empty() || !instruction.results[0]) continue;
    const View& out = *instruction.results[0];
    bool on_host = true;
    for_each_block(instruction, [&](std::size_t block, bool) { on_host &= blocks[block].device.is_cpu(); });
    if (!on_host || out.numel() == 0) continue;
    if (out.type == c10::kFloat) instruction.kernel = direct_kernel<float>(instruction, out);
    if (out.type == c10::kDouble) instruction.kernel = direct_kernel<double>(instruction, out);
    if (instruction.kernel != nullptr) write_results_in_place(instruction);
  }
}

}  // namespace fulmen::detail::capture
