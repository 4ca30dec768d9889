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

#include <fulmen/graph/trace/draws.hpp>
#include <fulmen/graph/trace/placeholder.hpp>
#include <fulmen/graph/trace/size_pattern.hpp>
#include <fulmen/graph/trace/sym_int.hpp>

namespace fulmen::detail::graph {

class Segment;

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
    alias,           ///< A shallow copy of a tensor, and whether it shares the count of writes.
    gradient,        ///< `torch::autograd::grad` of roots, targets, seeds, `keep_graph` and `create_graph`.
    read,            ///< The host needs these tensors' values. It ends a segment.
    function,        ///< A custom autograd function has made these outputs from these inputs.
    backward_start,  ///< The calls of such a function's backward follow. It returns the outputs' gradients.
    backward_end,    ///< That backward has returned these.
  };

  /// A new tensor among the call's results.
  struct Made {
    TensorMeta meta;
    at::Tensor placeholder{};  ///< Left by an earlier step, so that the next need not allocate one.
  };

  Kind kind = Kind::operation;
  std::optional<c10::OperatorHandle> op{};
  const Traits* traits = nullptr;
  DispatchState state = DispatchState::present();
  /// Another call with the same signature and with sizes that fit the pattern, after the same calls, is this one.
  Signature signature{};
  SizePattern sizes{};
  Arguments arguments{};
  std::vector<View> inputs{};          ///< The layouts of the real tensors that it is the first to use.
  std::vector<std::size_t> flagged{};  ///< The arguments on which `requires_grad` was set.

  Arguments results{};
  std::size_t first_made = 0;  ///< The handle of the first new tensor.
  std::vector<Made> made{};
  std::vector<std::pair<std::size_t, TensorMeta>> changes{};  ///< What it does in place, by handle.
  std::vector<Draw> draws{};
  std::optional<at::Generator> generator{};  ///< Set if its draws depend on values. A read then follows.

  // For a read.
  std::vector<std::size_t> held{};  ///< The placeholders that the step's code may still use.
  std::size_t kept = 0;             ///< How many values the step has kept after it. Those of its arguments come last.
  std::shared_ptr<Segment> segment{};

  [[nodiscard]] bool is(std::string_view name) const { return traits != nullptr && traits->name == name; }
};

/// The calls of a step, in order. Paths that begin alike share those calls.
using Path = std::vector<std::shared_ptr<Call>>;

/// Whether a number may become an input of the recording. Unless the argument is `free`, LibTorch has special cases for
/// some, such as an exponent of 2 or a factor of 1.
inline bool may_vary(const c10::IValue& value, bool free) {
  if (!value.isDouble() && !value.isInt()) return false;
  const double number = value.isInt() ? static_cast<double>(value.toInt()) : value.toDouble();
  const bool special = number >= -2 && number <= 4 && std::trunc(2 * number) == 2 * number;
  return std::abs(number) < 0x1p53 && (free || !special);
}

inline c10::IValue with_type_of(const c10::IValue& like, double number) {
  return like.isInt() ? c10::IValue{static_cast<std::int64_t>(number)} : c10::IValue{number};
}

/// The arguments of the path's call number `index`, with real tensors, and with the numbers that it has in this step.
inline c10::Stack arguments_for(const Call& call, std::size_t index, std::span<const StepNumber> numbers,
                                c10::function_ref<at::Tensor(std::size_t handle)> tensor_at,
                                bool with_symbols = false) {
  c10::Stack stack;
  push(call.arguments, stack, [&](std::size_t handle) {
    at::Tensor tensor = tensor_at(handle);
    set_flag(tensor, std::ranges::count(call.flagged, handle) > 0);
    return tensor;
  });
  for (const StepNumber& number : std::ranges::equal_range(numbers, index, {}, &StepNumber::call))
    stack[number.argument] = with_type_of(stack[number.argument], number.value);
  for (std::size_t i = 0; with_symbols && i < stack.size(); ++i) {
    if (!call.arguments[i].sizes.empty()) stack[i] = symbolic_value_of(call.arguments[i]);
  }
  return stack;
}

/// The settings under which to carry out a call that was put off. A listener to kernels goes on hearing them.
inline DispatchState state_for(const Call& call) {
  DispatchState state = call.state;
  state.included = state.included.remove(call_key).remove(kernel_key);
  if (c10::impl::tls_is_dispatch_key_included(kernel_key)) state.included = state.included.add(kernel_key);
  return state;
}

/// Carries out an operation, an alias or a gradient, and leaves the results on the stack.
inline void perform(const Call& call, c10::Stack& stack) {
  if (call.kind == Call::Kind::operation) {
    call.op->callBoxed(stack);
  } else if (call.kind == Call::Kind::alias) {
    const c10::TensorImpl& impl = *stack[0].unsafeToTensorImpl();
    const c10::VariableVersion version = stack[1].toBool() ? impl.version_counter() : c10::VariableVersion{0};
    stack = {at::Tensor{impl.shallow_copy_and_detach(version, true)}};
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
