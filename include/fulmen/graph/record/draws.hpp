#pragma once

// Random numbers are drawn when the step's code asks for them, although the rest is put off. So the code may seed, save
// or read a generator at any point, and each number is drawn once however often the step is computed.

#include <cstddef>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_strided.h>

#include <fulmen/graph/record/interception.hpp>
#include <fulmen/graph/record/operations.hpp>

namespace fulmen::detail::graph {

/// The present mode, for a kernel that is to run by itself.
inline Mode mode_of_kernel() {
  Mode mode = Mode::present();
  mode.included = mode.included.remove(call_key).remove(kernel_key);
  mode.excluded = mode.excluded | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  return mode;
}

/// A kernel that draws without reading any value.
class Draw {
 public:
  Draw(const c10::OperatorHandle& op, const c10::Stack& stack) : invocation_{op, mode_of_kernel()} {
    invocation_.arguments = describe(arguments_of(op, stack), [&](const at::Tensor& tensor) {
      like_ = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options());
      return std::size_t{0};
    });
  }

  /// The result lasts until the next run.
  [[nodiscard]] at::Tensor run() const {
    c10::Stack stack;
    invocation_.run(stack, [&](std::size_t) { return like_; });
    return std::move(stack.back()).toTensor();
  }

 private:
  Invocation invocation_;
  at::Tensor like_;
};

/// Carries out a kernel that draws, by copying what has been drawn for it.
inline void deliver_draw(const c10::OperatorHandle& op, c10::Stack& stack, const at::Tensor& drawn) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const auto arguments = arguments_of(op, stack);
  at::Tensor result = op.schema().is_mutable() ? arguments.front().toTensor().copy_(drawn) : drawn.clone();
  stack.resize(stack.size() - arguments.size());
  stack.emplace_back(std::move(result));
}

/// Listens to kernels, and gives those that draw the numbers that they drew before.
struct Redraw {
  TraitsTable& traits;
  const std::vector<at::Tensor>& drawn;
  std::size_t next = 0;

  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
    next < drawn.size() && traits[op].draws_blindly ? deliver_draw(op, stack, drawn[next++])
                                                    : op.redispatchBoxed(keys, &stack);
  }
};

}  // namespace fulmen::detail::graph
