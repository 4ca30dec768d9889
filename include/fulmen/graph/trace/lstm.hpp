#pragma once

// In float32, LibTorch hands a whole LSTM to oneDNN, as one kernel. Written out step by step, as LibTorch has it for a
// GRU, it is fused like any other code.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <ATen/autocast_mode.h>
#include <ATen/core/stack.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>

#include <fulmen/graph/ir/index.hpp>

namespace fulmen::detail::graph {

/// How recurrent layers are traced.
enum class Recurrence : std::uint8_t {
  as_libtorch,
  unrolled,  ///< That changes an LSTM's bits.
  whole,     ///< As one call for sequences of any length, where that can be. Otherwise unrolled.
};

/// Whether these arguments of `lstm` or `gru` are for a plain layer in float32, without dropout.
inline bool is_plain_recurrence(const c10::Stack& stack) {
  if (!stack[2].isTensorList()) return false;  // a packed sequence
  const Index layers = stack[4].toInt() * (stack[7].toBool() ? 2 : 1);
  return stack[0].toTensor().scalar_type() == at::kFloat && (!stack[6].toBool() || stack[5].toDouble() == 0) &&
         std::ssize(stack[2].toListRef()) == layers * (stack[3].toBool() ? 4 : 2);
}

/// One direction of one layer. `weights` points at its own, and `hidden` and `cell` become the final states.
inline at::Tensor lstm_layer(const at::Tensor& sequence, at::Tensor& hidden, at::Tensor& cell,
                             const at::Tensor* weights, bool has_biases, bool is_reversed) {
  std::vector<at::Tensor> steps =
      at::linear(sequence, weights[0], has_biases ? weights[2] + weights[3] : at::Tensor{}).unbind();
  for (std::size_t i = 0; i < steps.size(); ++i) {
    at::Tensor& step = steps[is_reversed ? steps.size() - 1 - i : i];
    const std::vector<at::Tensor> gates = step.addmm(hidden, weights[1].t()).chunk(4, 1);
    const at::Tensor kept = gates[1].sigmoid() * cell;
    cell = kept + (gates[0].sigmoid() * gates[2].tanh());
    step = hidden = gates[3].sigmoid() * cell.tanh();
  }
  return at::stack(steps);
}

/// Replaces the arguments of `lstm.input` by its results. False leaves the call, and any error in it, to LibTorch.
inline bool unroll_lstm(c10::Stack& stack) {
  if (!stack[1].isTensorList()) return false;  // a packed sequence
  at::Tensor x = stack[0].toTensor();
  const std::vector<at::Tensor> states = stack[1].toTensorVector();
  const std::vector<at::Tensor> weights = stack[2].toTensorVector();
  const bool has_biases = stack[3].toBool();
  const Index layers = stack[4].toInt();
  const Index directions = stack[7].toBool() ? 2 : 1;
  const bool is_batch_first = stack[8].toBool();
  const Index each = has_biases ? 4 : 2;
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && tensor.dim() == 3;
  };
  if (!is_plain(x) || x.sym_numel() == 0 || at::autocast::is_autocast_enabled(at::kCPU) || states.size() != 2 ||
      std::ssize(weights) != layers * directions * each) {
    return false;
  }
  for (const at::Tensor& state : states) {
    if (!is_plain(state) || state.sym_size(0) != layers * directions ||
        state.sym_size(1) != x.sym_size(is_batch_first ? 0 : 1) || state.sym_size(2) * 4 != weights[0].sym_size(0)) {
      return false;
    }
  }

  if (is_batch_first) x = x.transpose(0, 1).contiguous();
  std::vector<at::Tensor> hidden = states[0].unbind();
  std::vector<at::Tensor> cells = states[1].unbind();
  for (Index layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = at::dropout(x, stack[5].toDouble(), stack[6].toBool());
    std::vector<at::Tensor> outputs;
    for (Index i = layer * directions; i < (layer + 1) * directions; ++i) {
      const auto own = static_cast<std::size_t>(i);
      outputs.push_back(
          lstm_layer(x, hidden[own], cells[own], weights.data() + (i * each), has_biases, !outputs.empty()));
    }
    x = directions == 1 ? outputs[0] : at::cat(outputs, 2);
  }
  stack = {is_batch_first ? x.transpose(0, 1) : x, at::stack(hidden), at::stack(cells)};
  return true;
}

}  // namespace fulmen::detail::graph
