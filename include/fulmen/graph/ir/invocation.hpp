#pragma once

// A call of one of LibTorch's operations, kept without its tensors.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <fulmen/graph/ir/dispatch_state.hpp>
#include <fulmen/graph/ir/view.hpp>

namespace fulmen::detail::graph {

inline const std::string& name_of(const c10::OperatorHandle& op) { return op.operator_name().name; }

/// The name of one of ATen's operations without its prefix, or else the whole name.
inline std::string_view short_name(const c10::OperatorHandle& op) {
  constexpr std::string_view prefix = "aten::";
  return std::string_view{name_of(op)}.substr(name_of(op).starts_with(prefix) ? prefix.size() : 0);
}

/// Where an operation takes the argument of this name, or `none`.
inline std::size_t position_of(const c10::OperatorHandle& op, std::string_view name) {
  const auto& arguments = op.schema().arguments();
  const auto found = std::ranges::find(arguments, name, &c10::Argument::name);
  return found == arguments.end() ? none : static_cast<std::size_t>(found - arguments.begin());
}

inline bool has_out_argument(const c10::OperatorHandle& op) {
  return std::ranges::any_of(op.schema().arguments(), &c10::Argument::is_out);
}

/// The arguments of the call that is on top of the stack.
inline std::span<const c10::IValue> arguments_of(const c10::OperatorHandle& op, const c10::Stack& stack) {
  return std::span{stack}.last(op.schema().arguments().size());
}

/// The items of a list, or else the value itself.
inline c10::ArrayRef<c10::IValue> items_of(const c10::IValue& value) {
  return value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(&value, 1);
}

/// Calls `visit` with each defined tensor of an argument or a result.
void for_each_tensor_in(const std::same_as<c10::IValue> auto& value, auto&& visit) {
  const auto one = [&](const c10::IValue& item) {
    if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
  };
  if (!value.isList()) return one(value);
  for (const c10::IValue& item : value.toListRef()) one(item);
}

void for_each_tensor_in(std::span<const c10::IValue> values, auto&& visit) {
  for (const c10::IValue& value : values) for_each_tensor_in(value, visit);
}

/// An argument or a result, with numbers in place of its tensors.
struct Argument {
  enum class Kind : std::uint8_t { plain, tensor, list, optional_list };

  Kind kind = Kind::plain;
  c10::IValue value{};
  c10::SmallVector<std::size_t, 1> tensors{};  ///< `none` for one that is undefined.
  /// Set if it has symbols: an integer, a list of integers, or the dividend and the divisor of a real number.
  std::vector<Size> sizes{};

  [[gnu::noinline]] static Argument of(const c10::IValue& given,
                                       c10::function_ref<std::size_t(const at::Tensor&)> number_of) {
    const auto number = [&](const c10::IValue& item) -> std::size_t {
      return item.isTensor() && item.toTensor().defined() ? number_of(item.toTensor()) : none;
    };
    if (given.isTensor()) return {.kind = Kind::tensor, .tensors = {number(given)}};
    if (!given.isTensorList() && !given.isOptionalTensorList()) return {.value = given};
    Argument list{.kind = given.isTensorList() ? Kind::list : Kind::optional_list};
    for (const c10::IValue& item : given.toListRef()) list.tensors.push_back(number(item));
    return list;
  }

  /// The value of an argument that is not a tensor, in the present step.
  [[gnu::noinline]] c10::IValue present_value() const {
    if (sizes.empty()) return value;
    if (value.isDouble()) return static_cast<double>(sizes[0].value()) / static_cast<double>(sizes[1].value());
    if (!value.isList()) return sizes.front().value();
    c10::List<std::int64_t> list;
    list.reserve(sizes.size());
    for (const Size& size : sizes) list.push_back(size.value());
    return list;
  }

  /// The value again, with `tensor_at(number)` for each of its tensors.
  [[nodiscard]] c10::IValue with(auto&& tensor_at) const {
    if (kind == Kind::plain) return sizes.empty() ? value : present_value();
    if (kind == Kind::tensor) return tensors[0] == none ? at::Tensor{} : at::Tensor{tensor_at(tensors[0])};
    return list_with([&](std::size_t number) -> at::Tensor { return tensor_at(number); });
  }

 private:
  [[gnu::noinline]] c10::IValue list_with(c10::function_ref<at::Tensor(std::size_t)> tensor_at) const {
    if (kind == Kind::list) {
      c10::List<at::Tensor> list;
      list.reserve(tensors.size());
      for (const std::size_t number : tensors) list.push_back(number == none ? at::Tensor{} : tensor_at(number));
      return list;
    }
    c10::List<std::optional<at::Tensor>> list;
    for (const std::size_t number : tensors) {
      list.push_back(number == none ? std::nullopt : std::optional<at::Tensor>{tensor_at(number)});
    }
    return list;
  }
};

using Arguments = std::vector<Argument>;

/// Replaces each tensor among the values by `number_of(tensor)`.
inline Arguments describe(std::span<const c10::IValue> values,
                          c10::function_ref<std::size_t(const at::Tensor&)> number_of) {
  Arguments all;
  all.reserve(values.size());
  for (const c10::IValue& value : values) all.push_back(Argument::of(value, number_of));
  return all;
}

/// The reverse of `describe`.
void push(const Arguments& arguments, c10::Stack& stack, auto&& tensor_at) {
  for (const Argument& argument : arguments) stack.push_back(argument.with(tensor_at));
}

struct Invocation {
  c10::OperatorHandle op;
  DispatchState state;
  Arguments arguments{};
  Arguments results{};
};

}  // namespace fulmen::detail::graph
