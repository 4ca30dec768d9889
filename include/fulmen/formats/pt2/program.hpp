#pragma once

// A graph as a list of calls. Its values lie in numbered slots.

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>

#include <fulmen/formats/pt2/numbers.hpp>

namespace fulmen::detail::pt2 {

inline constexpr std::size_t no_slot = std::numeric_limits<std::size_t>::max();

/// A constant, or else what a slot holds.
struct Operand {
  c10::IValue constant{};
  std::size_t slot = no_slot;
};

struct Argument {
  Operand value{};
  std::vector<Operand> items{};          ///< Of a list that is no constant, whose `value` is an empty one of its type.
  std::optional<c10::IValue> in_eval{};  ///< What takes its place in eval mode.
  bool is_dtype = false;
  bool wraps = false;    ///< It may be a number, where the operation takes a tensor.
  bool is_real = false;  ///< It may be an integer, where the operation takes a floating-point number.
};

struct Node {
  std::optional<c10::OperatorHandle> op{};
  const NumberOperation* on_numbers = nullptr;  ///< A node without this and without `op` passes its arguments on.
  std::vector<Argument> arguments{};
  std::vector<std::size_t> results{};    ///< Slots. Each tensor of a list has its own.
  std::vector<std::size_t> last_uses{};  ///< The slots that are cleared after it.
  std::optional<bool> has_gradients{};
  std::string module{};  ///< The Python name of the module whose mode it follows, if it follows one.
  std::optional<std::size_t> written_buffer{};  ///< Which argument. In eval mode that is its result, unchanged.
};

void for_each_slot(const Argument& argument, const auto& visit) {
  if (argument.value.slot != no_slot) visit(argument.value.slot);
  for (const Operand& item : argument.items) {
    if (item.slot != no_slot) visit(item.slot);
  }
}

/// Where and how a graph runs now.
struct Surroundings {
  c10::Device device = c10::kCPU;
  bool is_widened = false;  ///< A model in float32 has been turned into one in float64.
};

inline c10::IValue value_of(const Argument& argument, const std::vector<c10::IValue>& slots, const Surroundings& now) {
  const auto held = [&](const Operand& operand) -> const c10::IValue& {
    return operand.slot == no_slot ? operand.constant : slots[operand.slot];
  };
  const c10::IValue& value = held(argument.value);
  if (!argument.items.empty()) {
    c10::impl::GenericList list{value.toList().elementType()};
    list.reserve(argument.items.size());
    for (const Operand& item : argument.items)
      list.push_back(argument.is_real ? c10::IValue{real_in(held(item))} : held(item));
    return list;
  }
  if (value.isDevice()) return now.device;
  if (argument.is_dtype && now.is_widened && value.toScalarType() == c10::kFloat) return c10::kDouble;
  if (argument.is_real && value.isInt()) return real_in(value);
  return argument.wraps && value.isScalar() ? c10::IValue{at::native::wrapped_scalar_tensor(value.toScalar())} : value;
}

inline void run(const Node& node, bool is_training, const Surroundings& now, std::vector<c10::IValue>& slots,
                c10::Stack& stack) {
  stack.clear();
  for (const Argument& argument : node.arguments)
    stack.push_back(argument.in_eval && !is_training ? *argument.in_eval : value_of(argument, slots, now));
  if (node.on_numbers != nullptr) {
    stack = {node.on_numbers->apply(stack)};
  } else if (node.written_buffer && !is_training) {
    stack = {stack[*node.written_buffer]};
  } else if (node.op) {
    std::optional<c10::AutoGradMode> gradients;
    if (node.has_gradients) gradients.emplace(*node.has_gradients);
    node.op->callBoxed(stack);
  }
  auto slot = node.results.begin();
  for (c10::IValue& result : stack) {
    if (slot == node.results.end()) break;
    if (!result.isList()) {
      slots[*slot++] = std::move(result);
      continue;
    }
    if (std::ssize(result.toListRef()) != node.results.end() - slot)
      misconfigured(
          "[ExportedModule] for these sizes an operation gives another number of tensors than it gave in Python.");
    for (const c10::IValue& item : result.toListRef()) slots[*slot++] = item;
  }
  for (const std::size_t used : node.last_uses) slots[used] = {};
}

}  // namespace fulmen::detail::pt2
