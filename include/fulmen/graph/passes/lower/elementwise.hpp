#pragma once

#include <numbers>

#include <fulmen/graph/passes/lower/term.hpp>

namespace fulmen::detail::graph::rules {

using enum Function;

template <Function function>
Terms unary(const Operation& op) {
  return {map(function, op[0])};
}

template <Function function>
Terms binary(const Operation& op) {
  return op.arguments() == 2 ? Terms{map(function, op[0], op[1])} : Terms{};
}

inline Term scaled(const Operation& op, const Term& x, std::size_t factor) {
  return op.is(factor, 1) ? x : x * op[factor];
}

inline Term clamped(const Term& x, const auto& low, const auto& high) {
  return map(minimum, map(maximum, x, low), high);
}

inline Terms power(const Operation& op) {
  if (op.overload() != "Tensor_Scalar") return {};
  const Term x = op[0];
  if (op.is(1, 0)) return {op.number(1)};
  if (op.is(1, 1)) return {x};
  if (op.is(1, 2)) return {x * x};
  if (op.is(1, 3)) return {x * x * x};
  if (op.is(1, 4)) return {(x * x) * (x * x)};
  if (op.is(1, -1)) return {1 / x};
  if (op.is(1, -2)) return {1 / (x * x)};
  if (op.is(1, 0.5)) return {map(sqrt, x)};
  return op.is(1, -0.5) ? Terms{1 / map(sqrt, x)} : Terms{};
}

inline Terms clamp(const Operation& op) {
  const Term raised = op.has(1) ? map(maximum, op[0], op[1]) : op[0];
  return {op.has(2) ? map(minimum, raised, op[2]) : raised};
}

// GELU's approximation is x (1 + t) / 2, where t = tanh(x (a + b x^2)).
inline constexpr double gelu_a = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_b = gelu_a * 0.044715;

inline Term gelu_tanh(const Term& x) { return map(tanh, x * map(multiply_add, x * x, gelu_b, gelu_a)); }

inline Terms any_gelu(const Operation& op) {
  if (op.option(1).toStringRef() == "none") return {map(gelu, op[0])};
  return {op[0] * map(multiply_add, gelu_tanh(op[0]), 0.5, 0.5)};
}

inline Terms any_gelu_backward(const Operation& op) {
  if (op.option(2).toStringRef() == "none") return {map(gelu_slope, op[0], op[1])};
  const Term x = op[1];
  const Term t = gelu_tanh(x);
  const Term inner = x * map(multiply_add, x * x, 1.5 * gelu_b, 0.5 * gelu_a);
  return {op[0] * (map(multiply_add, t, 0.5, 0.5) + map(tanh_slope, inner, t))};
}

inline Terms elu(const Operation& op) {
  return {map(select, map(less, 0, op[0]), scaled(op, op[0], 2), map(expm1, scaled(op, op[0], 3)) * (op[1] * op[2]))};
}

inline Terms elu_backward(const Operation& op) {
  const Term x = op[5];
  const Term size = op[1] * op[2];
  const Term slope = op.option(4).toBool() ? x + size : map(exp, scaled(op, x, 3)) * size;
  return {op[0] * map(select, map(less_equal, x, 0), scaled(op, slope, 3), op[2])};
}

inline Terms softplus(const Operation& op) {
  const Term z = scaled(op, op[0], 1);
  return {map(select, map(less, op[2], z), op[0], map(log1p, map(exp, z)) / op[1])};
}

inline Terms softplus_backward(const Operation& op) {
  const Term z = scaled(op, op[1], 2);
  return {map(select, map(less, op[3], z), op[0], op[0] * map(sigmoid, z))};
}

/// Those that give LibTorch's bits.
inline Rules exact_arithmetic() {
  using Op = const Operation&;
  return {
      {"add", [](Op op) { return op.is(2, 1) ? Terms{op[0] + op[1]} : Terms{}; }},
      {"sub", [](Op op) { return op.is(2, 1) ? Terms{op[0] - op[1]} : Terms{}; }},
      {"mul", binary<multiply>},
      {"neg", [](Op op) { return Terms{op[0] * -1}; }},
      {"relu", [](Op op) { return Terms{map(at_least, op[0], 0)}; }},
      {"threshold_backward", [](Op op) { return Terms{map(keep_above, op[0], op[1], op[2])}; }},
  };
}

inline Rules arithmetic() {
  using Op = const Operation&;
  return {
      {"add", [](Op op) { return Terms{op.is(2, 1) ? op[0] + op[1] : map(multiply_add, op[1], op[2], op[0])}; }},
      {"sub", [](Op op) { return Terms{op[0] - scaled(op, op[1], 2)}; }},
      {"rsub", [](Op op) { return Terms{op[1] - scaled(op, op[0], 2)}; }},
      {"div", binary<divide>},
      {"addcmul", [](Op op) { return Terms{map(multiply_add, scaled(op, op[1], 3), op[2], op[0])}; }},
      {"addcdiv", [](Op op) { return Terms{op[0] + (scaled(op, op[1], 3) / op[2])}; }},
      {"reciprocal", [](Op op) { return Terms{1 / op[0]}; }},
      {"rsqrt", [](Op op) { return Terms{1 / map(sqrt, op[0])}; }},
      {"pow", power},
      {"abs", unary<abs>},
      {"erf", unary<erf>},
      {"exp", unary<exp>},
      {"expm1", unary<expm1>},
      {"log", unary<log>},
      {"log1p", unary<log1p>},
      {"sgn", unary<sign>},
      {"sign", unary<sign>},
      {"sqrt", unary<sqrt>},
      {"maximum", binary<maximum>},
      {"minimum", binary<minimum>},
      {"clamp", clamp},
      {"clamp_min", binary<maximum>},
      {"clamp_max", binary<minimum>},
      {"where", [](Op op) { return Terms{map(select, op[0], op[1], op[2])}; }},
      {"masked_fill", [](Op op) { return Terms{map(select, op[1], op[2], op[0])}; }},
  };
}

inline Rules activations() {
  using Op = const Operation&;
  return {
      {"sigmoid", unary<sigmoid>},
      {"sigmoid_backward", binary<sigmoid_slope>},
      {"silu", unary<silu>},
      {"silu_backward", binary<silu_slope>},
      {"tanh", unary<tanh>},
      {"tanh_backward", binary<tanh_slope>},
      {"gelu", any_gelu},
      {"gelu_backward", any_gelu_backward},
      {"elu", elu},
      {"elu_backward", elu_backward},
      {"softplus", softplus},
      {"softplus_backward", softplus_backward},
      {"leaky_relu", [](Op op) { return Terms{map(select, map(less, 0, op[0]), op[0], op[0] * op[1])}; }},
      {"leaky_relu_backward", [](Op op) { return Terms{map(select, map(less, 0, op[1]), op[0], op[0] * op[2])}; }},
      {"hardtanh_backward",
       [](Op op) { return Terms{map(select, map(less, op[2], op[1]) * map(less, op[1], op[3]), op[0], 0)}; }},
      {"hardtanh", [](Op op) { return Terms{clamped(op[0], op[1], op[2])}; }},
  };
}

/// Those that give truth values, from floats or from truth values.
inline Rules predicates() {
  using Op = const Operation&;
  static constexpr auto truth = [](Op op, std::size_t i) {
    return op.view(i).type == c10::kBool ? op[i] : map(unequal, op[i], 0);
  };
  return {
      {"eq", binary<equal>},
      {"ne", binary<unequal>},
      {"lt", binary<less>},
      {"le", binary<less_equal>},
      {"gt", [](Op op) { return Terms{map(less, op[1], op[0])}; }},
      {"ge", [](Op op) { return Terms{map(less_equal, op[1], op[0])}; }},
      {"isnan", [](Op op) { return Terms{map(unequal, op[0], op[0])}; }},
      {"bitwise_not", [](Op op) { return Terms{1 - op[0]}; }},
      {"bitwise_and", binary<multiply>},
      {"bitwise_or", binary<maximum>},
      {"logical_not", [](Op op) { return Terms{map(equal, op[0], 0)}; }},
      {"logical_and", [](Op op) { return Terms{truth(op, 0) * truth(op, 1)}; }},
      {"logical_or", [](Op op) { return Terms{map(maximum, truth(op, 0), truth(op, 1))}; }},
  };
}

}  // namespace fulmen::detail::graph::rules
