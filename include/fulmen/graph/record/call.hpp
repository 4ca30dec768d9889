#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <torch/csrc/autograd/autograd.h>

#include <fulmen/graph/record/draws.hpp>
#include <fulmen/graph/record/inputs.hpp>
#include <fulmen/graph/record/placeholder.hpp>
#include <fulmen/graph/record/words.hpp>

namespace fulmen::detail::graph {

/// A number that the step's code has given to a call, and that may be another one next time.
struct StepNumber {
  double value;
  std::size_t call;
  std::size_t argument;
};

/// One call that a step's code made. Its tensors are known by handles, which count the step's tensors in the order of
/// their first appearance.
struct Call {
  enum class Kind : std::uint8_t {
    operation,
    alias,     ///< A shallow copy.
    gradient,  ///< `torch::autograd::grad` of roots, targets, seeds, `keep_graph` and `create_graph`.
  };

  struct Made {
    Appearance appearance;
    at::Tensor placeholder{};  ///< From an earlier step, which the next one takes along.
  };

  Kind kind = Kind::operation;
  std::optional<c10::OperatorHandle> op{};
  const Traits* traits = nullptr;
  Mode mode = Mode::present();
  Words words{};  ///< Another call with the same words, after the same calls, is this one.
  Arguments arguments{};
  std::vector<std::size_t> flagged{};  ///< The arguments on which `requires_grad` was set.

  Arguments results{};
  std::size_t first_made = 0;  ///< The handle of the first new tensor.
  std::vector<Made> made{};
  std::vector<std::pair<std::size_t, Appearance>> changes{};  ///< To placeholders, in place.
  std::vector<std::size_t> written{};                         ///< Inputs.
  std::vector<Draw> draws{};

  [[nodiscard]] bool is(std::string_view name) const { return op && short_name(*op) == name; }
};

/// Paths that begin alike share those calls.
using Path = std::vector<std::shared_ptr<Call>>;

/// Whether a number may become an input. LibTorch has special cases for some, such as an exponent of 2 or a factor
/// of 1.
inline bool may_vary(const c10::IValue& value, bool free) {
  if (!value.isDouble() && !value.isInt()) return false;
  const double number = value.isInt() ? static_cast<double>(value.toInt()) : value.toDouble();
  const bool special = number >= -2 && number <= 4 && std::trunc(2 * number) == 2 * number;
  return std::abs(number) < 0x1p53 && (free || !special);
}

inline c10::IValue with_type_of(const c10::IValue& like, double number) {
  return like.isInt() ? c10::IValue{static_cast<std::int64_t>(number)} : c10::IValue{number};
}

/// A call's arguments, with real tensors and with the numbers that it has in this step.
inline c10::Stack arguments_for(const Call& call, std::size_t index, std::span<const StepNumber> numbers,
                                std::span<const at::Tensor> tensors) {
  c10::Stack stack;
  push(call.arguments, stack, [&](std::size_t handle) {
    set_flag(tensors[handle], std::ranges::count(call.flagged, handle) > 0);
    return tensors[handle];
  });
  for (const StepNumber& number : std::ranges::equal_range(numbers, index, {}, &StepNumber::call)) {
    stack[number.argument] = with_type_of(stack[number.argument], number.value);
  }
  return stack;
}

/// The mode of a call that is carried out after all, while someone listens to its kernels.
inline Mode mode_for(const Call& call) {
  Mode mode = call.mode;
  mode.included = mode.included.remove(call_key).add(kernel_key);
  return mode;
}

/// Carries a call out, and leaves its results on the stack.
inline void perform(const Call& call, c10::Stack& stack) {
  if (call.kind == Call::Kind::operation) {
    call.op->callBoxed(stack);
  } else if (call.kind == Call::Kind::alias) {
    stack[0] = at::Tensor{stack[0].unsafeToTensorImpl()->TensorImpl::shallow_copy_and_detach(0, true)};
  } else {
    stack = {torch::autograd::grad(stack[0].toTensorVector(), stack[1].toTensorVector(), stack[2].toTensorVector(),
                                   stack[3].toBool(), stack[4].toBool(), /*allow_unused=*/true)};
  }
}

/// Calls `visit(handle, tensor)` for each tensor that the call has made.
void for_each_made(const Call& call, const c10::Stack& results, const auto& visit) {
  std::size_t next = call.first_made;
  for (std::size_t i = 0; i < call.results.size(); ++i) {
    const auto& handles = call.results[i].tensors;
    for (std::size_t k = 0; k < handles.size(); ++k) {
      if (handles[k] == next) visit(next++, (results[i].isList() ? results[i].toListRef()[k] : results[i]).toTensor());
    }
  }
}

}  // namespace fulmen::detail::graph
