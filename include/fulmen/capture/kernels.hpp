#pragma once

// On small tensors LibTorch spends longer preparing a loop than running it. These kernels skip that, for cases whose
// layout is known in advance. Each gives the same bits as the operation that it replaces.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include <ATen/ops/_log_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_log_softmax_cpu_dispatch.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <ATen/ops/nll_loss_backward_cpu_dispatch.h>
#include <ATen/ops/nll_loss_forward_cpu_dispatch.h>
#include <ATen/ops/sum_cpu_dispatch.h>

#include <fulmen/capture/trace.hpp>

namespace fulmen::detail::capture {

/// An instruction's arguments, built once.
struct Frame {
  std::vector<at::Tensor> tensors;  ///< Its operands. A kernel's output is the last.
  std::vector<c10::IValue> arguments;

  template <class T>
  [[nodiscard]] T* data(std::size_t operand) const {
    return static_cast<T*>(tensors[operand].unsafeGetTensorImpl()->mutable_data());
  }
  template <class T>
  [[nodiscard]] T* output() const {
    return data<T>(tensors.size() - 1);
  }
  [[nodiscard]] std::int64_t count() const { return tensors.back().numel(); }
  /// A handle on an operand, for the functions that take their output by mutable reference.
  [[nodiscard]] at::Tensor handle(std::size_t operand) const { return tensors[operand]; }
};

namespace kernels {

/// `out[i] = function(a[i], b[i])`, in pieces that fill one register, which compilers vectorize without being asked.
template <class T, class Function>
void map(const T* a, const T* b, T* out, std::int64_t count, Function function) {
  constexpr std::int64_t lanes = 16 / sizeof(T);
  std::int64_t i = 0;
  for (std::array<T, lanes> left, right; i + lanes <= count; i += lanes) {
    std::memcpy(left.data(), a + i, sizeof left);
    std::memcpy(right.data(), b + i, sizeof right);
    for (std::size_t lane = 0; lane < left.size(); ++lane) left[lane] = function(left[lane], right[lane]);
    std::memcpy(out + i, left.data(), sizeof left);
  }
  for (; i < count; ++i) out[i] = function(a[i], b[i]);
}

template <class T, class Function>
void binary(const Frame& frame) {
  map(frame.data<T>(0), frame.data<T>(1), frame.output<T>(), frame.count(), Function{});
}

template <class T>
void relu(const Frame& frame) {
  map(frame.data<T>(0), frame.data<T>(0), frame.output<T>(), frame.count(), [](T x, T) { return x < 0 ? T{0} : x; });
}

struct ReluBackward {
  template <class T>
  T operator()(T gradient, T x) const {
    return x <= 0 ? T{0} : gradient;
  }
};

inline void copy(const Frame& frame) {
  std::memcpy(frame.output<void>(), frame.data<void>(0), frame.tensors.back().nbytes());
}

inline void mm(const Frame& frame) {
  at::Tensor out = frame.handle(2);
  at::cpu::mm_out(out, frame.tensors[0], frame.tensors[1]);
}

/// `addmm` with a row of biases.
inline void linear(const Frame& frame) {
  at::Tensor out = frame.handle(3);
  const std::size_t row = frame.tensors[0].nbytes();
  const auto* bias = frame.data<char>(0);
  for (char *to = frame.output<char>(), *end = to + out.nbytes(); to != end; to += row) std::memcpy(to, bias, row);
  at::cpu::addmm_(out, frame.tensors[1], frame.tensors[2]);
}

/// `sum` over a list of dimensions, as for the gradient of a bias.
inline void sum(const Frame& frame) {
  at::Tensor out = frame.handle(1);
  const c10::DimVector dimensions = frame.arguments[1].toDimVector();
  at::cpu::sum_out(out, frame.tensors[0], c10::IntArrayRef{dimensions}, frame.arguments[2].toBool());
}

inline void log_softmax(const Frame& frame) {
  at::Tensor out = frame.handle(1);
  at::cpu::_log_softmax_out(out, frame.tensors[0], frame.arguments[1].toInt(), frame.arguments[2].toBool());
}

inline void log_softmax_backward(const Frame& frame) {
  at::Tensor out = frame.handle(2);
  at::cpu::_log_softmax_backward_data_out(out, frame.tensors[0], frame.tensors[1], frame.arguments[2].toInt(),
                                          frame.arguments[3].toScalarType());
}

inline void nll_loss(const Frame& frame) {
  at::Tensor loss = frame.handle(frame.tensors.size() - 2);
  at::Tensor total_weight = frame.handle(frame.tensors.size() - 1);
  const auto& arguments = frame.arguments;
  at::cpu::nll_loss_forward_out(loss, total_weight, frame.tensors[0], frame.tensors[1],
                                arguments[2].toOptional<at::Tensor>(), arguments[3].toInt(), arguments[4].toInt());
}

inline void nll_loss_backward(const Frame& frame) {
  at::Tensor out = frame.handle(frame.tensors.size() - 1);
  const auto& arguments = frame.arguments;
  at::cpu::nll_loss_backward_out(out, frame.tensors[0], frame.tensors[1], frame.tensors[2],
                                 arguments[3].toOptional<at::Tensor>(), arguments[4].toInt(), arguments[5].toInt(),
                                 arguments[6].toTensor());
}

}  // namespace kernels
}  // namespace fulmen::detail::capture
