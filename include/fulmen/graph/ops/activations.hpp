#pragma once

#include <numbers>

#include <fulmen/graph/ops/elementwise.hpp>

namespace fulmen::detail::graph::ops {

// GELU's approximation is x (1 + t) / 2, where t = tanh(x (a + b x^2)).
inline constexpr double gelu_a = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_b = gelu_a * 0.044715;

inline Term gelu_tanh(const Term& x) { return map(tanh, x * map(multiply_add, x * x, gelu_b, gelu_a)); }

inline Terms any_gelu(Op op) {
  if (op.option("approximate").toStringRef() == "none") return unary<gelu>(op);
  return {op["self"] * map(multiply_add, gelu_tanh(op["self"]), 0.5, 0.5)};
}

inline Terms any_gelu_backward(Op op) {
  const Term x = op["self"];
  if (op.option("approximate").toStringRef() == "none") return {map(gelu_backward, op["grad_output"], x)};
  const Term t = gelu_tanh(x);
  const Term inner = x * map(multiply_add, x * x, 1.5 * gelu_b, 0.5 * gelu_a);
  return {op["grad_output"] * (map(multiply_add, t, 0.5, 0.5) + map(tanh_backward, inner, t))};
}

inline Terms any_elu(Op op) {
  const Term x = op["self"];
  if (op.is("input_scale", 1)) return {op.scaled(map(elu, x, op["alpha"]), "scale")};
  return {op.scaled(where(map(less, 0, x), x, map(expm1, x * op["input_scale"]) * op["alpha"]), "scale")};
}

inline Terms any_elu_backward(Op op) {
  const Term x = op["self_or_result"];
  if (op.is("input_scale", 1) && !op.flag("is_result"))
    return {op.scaled(map(elu_backward, op["grad_output"], x, op["alpha"]), "scale")};
  const Term size = op["alpha"] * op["scale"];
  const Term slope = op.flag("is_result") ? x + size : map(exp, op.scaled(x, "input_scale")) * size;
  return {op["grad_output"] * where(map(less_equal, x, 0), op.scaled(slope, "input_scale"), op["scale"])};
}

inline Terms celu(Op op) {
  const Term x = op["self"];
  return {where(map(less, 0, x), x, map(expm1, x / op["alpha"]) * op["alpha"])};
}

/// LibTorch's slope is a float32, in every type.
inline Terms hardsigmoid_backward(Op op) {
  return {where(map(less, map(abs, op["self"]), 3), op["grad_output"] * (1.0F / 6), 0)};
}

inline Term mish_gate(const Term& x) { return map(tanh, map(log1p, map(exp, x))); }

inline Terms mish_backward(Op op) {
  const Term x = op["self"];
  const Term gate = mish_gate(x);
  return {op["grad_output"] * (gate + map(tanh_backward, x * map(sigmoid, x), gate))};
}

/// The second result is for backward.
inline Terms log_sigmoid(Op op) {
  const Term tail = map(exp, map(abs, op["self"]) * -1);
  return {map(minimum, op["self"], 0) - map(log1p, tail), tail};
}

inline Terms prelu_backward(Op op) {
  const Term is_positive = map(less, 0, op["self"]);
  const Term gradient = op["grad_output"];
  return {where(is_positive, gradient, gradient * op["weight"]), where(is_positive, 0, gradient * op["self"])};
}

/// 0 where the argument is within the limit, and otherwise `x`.
inline Terms shrunk(Op op, const Term& x) { return {where(map(less_equal, map(abs, op["self"]), op["lambd"]), 0, x)}; }

/// The two halves of a gated linear unit's argument.
inline Term half_of(Op op, Index which) {
  const Term x = op["self"];
  const std::size_t d = x.view.wrap(op.integer("dim"));
  return x.as(x.view.narrowed(d, x.view.sizes[d] / 2 * which, x.view.sizes[d] / 2));
}

inline Layouts glu_sizes(Args args) {
  View x = args.view("self");
  Size& size = x.sizes[x.wrap(args.integer("dim"))];
  size = size / 2;
  return shapes({x.sizes});
}

inline Terms glu_backward(Op op) {
  const Term gate = map(sigmoid, half_of(op, 1));
  View whole = op.builder.blank(op.result().sizes, op.result().type, gate.view);
  const std::size_t d = whole.wrap(op.integer("dim"));
  const Size& half = gate.view.sizes[d];
  op.builder.write(whole, whole.narrowed(d, 0, half), (op["grad_output"] * gate).view);
  op.builder.write(whole, whole.narrowed(d, half, half),
                   map(sigmoid_backward, op["grad_output"] * half_of(op, 0), gate).view);
  return {op.term(whole)};
}

inline Terms softplus(Op op) {
  const Term z = op.scaled(op["self"], "beta");
  return {where(map(less, op["threshold"], z), op["self"], map(log1p, map(exp, z)) / op["beta"])};
}

inline Terms softplus_backward(Op op) {
  const Term z = op.scaled(op["self"], "beta");
  return {where(map(less, op["threshold"], z), op["grad_output"], op["grad_output"] * map(sigmoid, z))};
}

inline Terms leaky(Op op, const Term& x) { return {where(map(less, 0, op["self"]), x, x * op["negative_slope"])}; }

inline Terms hardtanh_backward(Op op) {
  const Term is_inside = map(logical_and, map(less, op["min_val"], op["self"]), map(less, op["self"], op["max_val"]));
  return {where(is_inside, op["grad_output"], 0)};
}

inline Rows activations() {
  return {
      {"relu", broadcast, unary<relu>, exact},
      {"threshold_backward", broadcast,
       [](Op op) { return Terms{map(threshold_backward, op["grad_output"], op["self"], op["threshold"])}; }, exact},
      {"sigmoid", broadcast, unary<sigmoid>},
      {"sigmoid_backward", broadcast,
       [](Op op) { return Terms{map(sigmoid_backward, op["grad_output"], op["output"])}; }},
      {"silu", broadcast, unary<silu>},
      {"silu_backward", broadcast, [](Op op) { return Terms{map(silu_backward, op["grad_output"], op["self"])}; }},
      {"tanh", broadcast, unary<tanh>},
      {"tanh_backward", broadcast, [](Op op) { return Terms{map(tanh_backward, op["grad_output"], op["output"])}; }},
      {"gelu", broadcast, any_gelu},
      {"gelu_backward", broadcast, any_gelu_backward},
      {"elu", broadcast, any_elu, takes_numbers},
      {"elu_backward", broadcast, any_elu_backward},
      {"softplus", broadcast, softplus, takes_numbers},
      {"softplus_backward", broadcast, softplus_backward},
      {"leaky_relu", broadcast, [](Op op) { return leaky(op, op["self"]); }, takes_numbers},
      {"leaky_relu_backward", broadcast, [](Op op) { return leaky(op, op["grad_output"]); }},
      {"hardtanh", broadcast, [](Op op) { return Terms{clamped(op["self"], op["min_val"], op["max_val"])}; },
       takes_numbers},
      {"hardtanh_backward", broadcast, hardtanh_backward},
      {"threshold", broadcast,
       [](Op op) { return Terms{where(map(less_equal, op["self"], op["threshold"]), op["value"], op["self"])}; },
       takes_numbers},
      {"celu", broadcast, celu},
      {"glu", glu_sizes, [](Op op) { return Terms{half_of(op, 0) * map(sigmoid, half_of(op, 1))}; }},
      {"glu_backward", like_self, glu_backward},
      {"hardshrink", broadcast, [](Op op) { return shrunk(op, op["self"]); }},
      {"hardshrink_backward", broadcast, [](Op op) { return shrunk(op, op["grad_out"]); }},
      {"softshrink", broadcast, [](Op op) { return shrunk(op, op["self"] - (map(sign, op["self"]) * op["lambd"])); }},
      {"softshrink_backward", broadcast, [](Op op) { return shrunk(op, op["grad_output"]); }},
      {"hardsigmoid", broadcast, [](Op op) { return Terms{clamped(op["self"] + 3, 0, 6) / 6}; }},
      {"hardsigmoid_backward", broadcast, hardsigmoid_backward},
      {"hardswish", broadcast, unary<hardswish>},
      {"hardswish_backward", broadcast,
       [](Op op) { return Terms{map(hardswish_backward, op["grad_output"], op["self"])}; }},
      {"log_sigmoid_forward", broadcast, log_sigmoid},
      {"log_sigmoid_backward", broadcast,
       [](Op op) { return Terms{op["grad_output"] * map(sigmoid, op["self"] * -1)}; }},
      {"mish", broadcast, [](Op op) { return Terms{op["self"] * mish_gate(op["self"])}; }},
      {"mish_backward", broadcast, mish_backward},
      {"_prelu_kernel", broadcast,
       [](Op op) { return Terms{where(map(less, 0, op["self"]), op["self"], op["self"] * op["weight"])}; }},
      {"_prelu_kernel_backward", broadcast, prelu_backward},
  };
}

}  // namespace fulmen::detail::graph::ops
