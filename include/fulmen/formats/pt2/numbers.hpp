#pragma once

// What a graph computes on sizes, by Python's rules.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail::pt2 {

using Numbers = std::span<const c10::IValue>;

struct NumberOperation {
  std::size_t operands;
  c10::IValue (*apply)(Numbers);
};

/// Sizes are far below 2^53, so a double holds them exactly.
inline double real_in(const c10::IValue& number) { return number.toScalar().toDouble(); }
inline c10::IValue whole(double number) { return c10::Scalar{number}.toLong(); }
/// As in Python, the result is an integer if all operands are.
inline c10::IValue typed_like(Numbers x, double result) {
  return std::ranges::any_of(x, &c10::IValue::isDouble) ? c10::IValue{result} : whole(result);
}

template <class Function>
c10::IValue arithmetic(Numbers x) {
  return typed_like(x, Function{}(real_in(x[0]), real_in(x[1])));
}

template <class Function>
c10::IValue truth(Numbers x) {
  return Function{}(real_in(x[0]), real_in(x[1]));
}

inline double floor_quotient(Numbers x) { return std::floor(real_in(x[0]) / real_in(x[1])); }

inline c10::IValue require_true(Numbers x) {
  if (real_in(x[0]) == 0)
    misconfigured("[ExportedModule] the model asserts what does not hold: {}", x[1].toStringRef());
  return {};
}

/// By the name that a node has as its target.
inline const std::map<std::string_view, NumberOperation>& number_operations() {
  static constexpr NumberOperation root{1, [](Numbers x) -> c10::IValue { return std::sqrt(real_in(x[0])); }};
  static constexpr NumberOperation truncated{1, [](Numbers x) { return whole(std::trunc(real_in(x[0]))); }};
  static const std::map<std::string_view, NumberOperation> all{
      {"_operator.add", {2, arithmetic<std::plus<>>}},
      {"_operator.sub", {2, arithmetic<std::minus<>>}},
      {"_operator.mul", {2, arithmetic<std::multiplies<>>}},
      {"_operator.floordiv", {2, [](Numbers x) { return typed_like(x, floor_quotient(x)); }}},
      {"_operator.mod",
       {2, [](Numbers x) { return typed_like(x, real_in(x[0]) - (floor_quotient(x) * real_in(x[1]))); }}},
      {"_operator.truediv", {2, [](Numbers x) -> c10::IValue { return real_in(x[0]) / real_in(x[1]); }}},
      {"_operator.pow",
       {2,
        [](Numbers x) -> c10::IValue {
          const double power = std::pow(real_in(x[0]), real_in(x[1]));
          return real_in(x[1]) < 0 ? power : typed_like(x, power);
        }}},
      {"_operator.neg", {1, [](Numbers x) { return typed_like(x, -real_in(x[0])); }}},
      {"_operator.eq", {2, truth<std::equal_to<>>}},
      {"_operator.ne", {2, truth<std::not_equal_to<>>}},
      {"_operator.lt", {2, truth<std::less<>>}},
      {"_operator.le", {2, truth<std::less_equal<>>}},
      {"_operator.gt", {2, truth<std::greater<>>}},
      {"_operator.ge", {2, truth<std::greater_equal<>>}},
      {"_operator.and_", {2, truth<std::logical_and<>>}},
      {"_operator.or_", {2, truth<std::logical_or<>>}},
      {"math.ceil", {1, [](Numbers x) { return whole(std::ceil(real_in(x[0]))); }}},
      {"math.floor", {1, [](Numbers x) { return whole(std::floor(real_in(x[0]))); }}},
      {"math.trunc", truncated},
      {"torch.sym_int", truncated},
      {"torch.sym_float", {1, [](Numbers x) -> c10::IValue { return real_in(x[0]); }}},
      {"torch.sym_max", {2, [](Numbers x) { return typed_like(x, std::max(real_in(x[0]), real_in(x[1]))); }}},
      {"torch.sym_min", {2, [](Numbers x) { return typed_like(x, std::min(real_in(x[0]), real_in(x[1]))); }}},
      {"torch.sym_not", {1, [](Numbers x) -> c10::IValue { return real_in(x[0]) == 0; }}},
      {"torch.sym_ite", {3, [](Numbers x) { return x[real_in(x[0]) != 0 ? 1 : 2]; }}},
      {"torch.sym_sqrt", root},
      {"torch._sym_sqrt", root},
      {"torch.ops.aten._assert_scalar.default", {2, require_true}},
      {"torch.ops.aten.sym_numel.default", {1, [](Numbers x) -> c10::IValue { return x[0].toTensor().numel(); }}},
      {"torch.ops.aten.sym_size.int", {2, [](Numbers x) -> c10::IValue { return x[0].toTensor().size(x[1].toInt()); }}},
  };
  return all;
}

}  // namespace fulmen::detail::pt2
