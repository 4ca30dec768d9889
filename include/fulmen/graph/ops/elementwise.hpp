#pragma once

// An operation that LibTorch tags `pointwise` needs no row to have its sizes broadcast and its numbers vary.

#include <numbers>

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph::ops {

template <Primitive primitive>
Terms unary(Op op) {
  return {map(primitive, op["self"])};
}

template <Primitive primitive>
Terms binary(Op op) {
  return {map(primitive, op["self"], op["other"])};
}

inline Term clamped(const Term& x, const Operand& low, const Operand& high) {
  return map(minimum, {map(maximum, {x, low}), high});
}

/// LibTorch applies a factor with one rounding, in some of its loops.
inline bool rounds_otherwise(Op op) { return op.builder.target.is_exact && !op.is("alpha", 1); }

inline Terms sum_of_two(Op op) {
  if (rounds_otherwise(op)) return {};
  return {op.is("alpha", 1) ? op["self"] + op["other"] : map(multiply_add, op["other"], op["alpha"], op["self"])};
}

inline Terms power(Op op) {
  const Term x = op["self"];
  if (op.is_tensor("exponent")) return {map(pow, x, op["exponent"])};
  const auto is = [&](double exponent) { return op.is("exponent", exponent); };
  if (is(0)) return {op.number(1)};
  if (is(1)) return {x};
  if (is(2)) return {x * x};
  if (is(3)) return {x * x * x};
  if (is(4)) return {(x * x) * (x * x)};
  if (is(-1)) return {1 / x};
  if (is(-2)) return {1 / (x * x)};
  if (is(-3)) return {1 / (x * x * x)};
  if (is(0.5)) return {map(sqrt, x)};
  return {is(-0.5) ? 1 / map(sqrt, x) : map(pow, x, op["exponent"])};
}

/// A whole quotient, and what it leaves.
struct Division {
  Term quotient, rest;

  /// It rounds down, or else towards 0.
  static Division of(Op op, bool floors) {
    const Term a = op["self"];
    const Term b = op["other"];
    const bool is_real = c10::isFloatingType(a.view.type);
    const Term rest = is_real ? map(fmod, a, b) : a - (a / b * b);
    if (!floors) return {is_real ? map(sign, a / b) * map(floor, map(abs, a / b)) : a / b, rest};
    const Term is_over = map(logical_and, map(not_equal, rest, 0), map(not_equal, map(less, rest, 0), map(less, b, 0)));
    const Term whole = ((a - rest) / b) - is_over.to(a.view.type);
    return {is_real ? where(map(equal, b, 0), a / b, map(round, whole)) : whole, where(is_over, rest + b, rest)};
  }
};

inline Terms toward_zero(Op op) {
  const Term x = op["self"];
  return {c10::isFloatingType(x.view.type) ? where(map(less, x, 0), map(ceil, x), map(floor, x)) : x};
}

inline Terms quotient(Op op) {
  if (!op.has("rounding_mode")) return binary<divide>(op);
  return {Division::of(op, op.option("rounding_mode").toStringRef() == "floor").quotient};
}

inline Terms clamp(Op op) {
  const Term raised = op.has("min") ? map(maximum, op["self"], op["min"]) : op["self"];
  return {op.has("max") ? map(minimum, raised, op["max"]) : raised};
}

/// It starts from the nearer end, so that a weight of 1 gives the end itself.
inline Terms interpolate(Op op) {
  const Term weight = op["weight"];
  return {where(map(less, map(abs, weight), 0.5), map(lerp, op["self"], op["end"], weight),
                map(lerp, op["end"], op["self"], 1 - weight))};
}

inline Rows arithmetic() {
  return {
      {"add", broadcast, sum_of_two, exact | takes_any_number},
      {"sub", broadcast,
       [](Op op) { return rounds_otherwise(op) ? Terms{} : Terms{op["self"] - op.scaled(op["other"], "alpha")}; },
       exact | takes_any_number},
      {"rsub", broadcast, [](Op op) { return Terms{op["other"] - op.scaled(op["self"], "alpha")}; }, takes_any_number},
      {"mul", broadcast, binary<multiply>, exact | takes_any_number},
      {"div", broadcast, quotient, takes_any_number},
      {"neg", broadcast, [](Op op) { return Terms{op["self"] * -1}; }, exact},
      {"addcmul", broadcast,
       [](Op op) { return Terms{map(multiply_add, op.scaled(op["tensor1"], "value"), op["tensor2"], op["self"])}; }},
      {"addcdiv", broadcast,
       [](Op op) { return Terms{op["self"] + (op.scaled(op["tensor1"], "value") / op["tensor2"])}; }},
      {"lerp", broadcast, interpolate},
      {"reciprocal", broadcast, [](Op op) { return Terms{1 / op["self"]}; }},
      // [row]
      {"rsqrt", broadcast, [](Op op) { return Terms{1 / map(sqrt, op["self"])}; }},
      // [/row]
      {"pow", broadcast, power},
      {"abs", broadcast, unary<abs>},
      {"cos", broadcast, unary<cos>},
      {"erf", broadcast, unary<erf>},
      {"exp", broadcast, unary<exp>},
      {"expm1", broadcast, unary<expm1>},
      {"log", broadcast, unary<log>},
      {"log1p", broadcast, unary<log1p>},
      {"sgn", broadcast, unary<sign>},
      {"sign", broadcast, unary<sign>},
      {"sin", broadcast, unary<sin>},
      {"sqrt", broadcast, unary<sqrt>},
      {"acos", broadcast, unary<acos>, for_files},
      {"asin", broadcast, unary<asin>, for_files},
      {"atan", broadcast, unary<atan>, for_files},
      {"atanh", broadcast, unary<atanh>, for_files},
      {"ceil", broadcast, unary<ceil>, for_files},
      {"cosh", broadcast, unary<cosh>, for_files},
      {"floor", broadcast, unary<floor>, for_files},
      {"round", broadcast, [](Op op) { return op.has("decimals") ? Terms{} : unary<round>(op); }, for_files},
      {"sinh", broadcast, unary<sinh>, for_files},
      {"tan", broadcast, unary<tan>, for_files},
      {"trunc", broadcast, toward_zero, for_files},
      {"log2", broadcast, [](Op op) { return Terms{map(log, op["self"]) / std::numbers::ln2}; }, for_files},
      {"log10", broadcast, [](Op op) { return Terms{map(log, op["self"]) / std::numbers::ln10}; }, for_files},
      {"atan2", broadcast, binary<atan2>, for_files},
      {"floor_divide", broadcast, [](Op op) { return Terms{Division::of(op, true).quotient}; }, for_files},
      {"fmod", broadcast, [](Op op) { return Terms{Division::of(op, false).rest}; }, for_files},
      {"remainder", broadcast, [](Op op) { return Terms{Division::of(op, true).rest}; }, for_files},
      {"hypot", broadcast, binary<hypot>},
      {"maximum", broadcast, binary<maximum>},
      {"minimum", broadcast, binary<minimum>},
      {"clamp", broadcast, clamp},
      {"clamp_min", broadcast, clamp},
      {"clamp_max", broadcast, clamp},
      {"where", broadcast, [](Op op) { return Terms{where(op.as("condition", c10::kBool), op["self"], op["other"])}; },
       takes_numbers},
      {"masked_fill", broadcast, [](Op op) { return Terms{where(op.as("mask", c10::kBool), op["value"], op["self"])}; },
       takes_numbers},
  };
}

/// With `is_mirrored` the operands change places.
template <Primitive primitive, bool is_mirrored = false>
Terms comparison(Op op) {
  const c10::ScalarType type = op.common_type("self", "other");
  return {map(primitive, op.as(is_mirrored ? "other" : "self", type), op.as(is_mirrored ? "self" : "other", type))};
}

template <Primitive primitive>
Terms logical(Op op) {
  if constexpr (primitive == logical_not) {
    return {map(primitive, op.as("self", c10::kBool))};
  } else {
    return {map(primitive, op.as("self", c10::kBool), op.as("other", c10::kBool))};
  }
}

template <Primitive primitive>
Terms bitwise(Op op) {
  return op.result().type == c10::kBool ? logical<primitive>(op) : Terms{};
}

inline Rows predicates() {
  return {
      {"eq", broadcast, comparison<equal>},
      {"ne", broadcast, comparison<not_equal>},
      {"lt", broadcast, comparison<less>},
      {"le", broadcast, comparison<less_equal>},
      {"gt", broadcast, comparison<less, true>},
      {"ge", broadcast, comparison<less_equal, true>},
      {"isnan", broadcast, [](Op op) { return Terms{map(not_equal, op.own("self"), op.own("self"))}; }},
      {"bitwise_and", broadcast, bitwise<logical_and>},
      {"bitwise_not", broadcast, bitwise<logical_not>},
      {"bitwise_or", broadcast, bitwise<logical_or>},
      {"logical_and", broadcast, logical<logical_and>},
      {"logical_not", broadcast, logical<logical_not>},
      {"logical_or", broadcast, logical<logical_or>},
  };
}

}  // namespace fulmen::detail::graph::ops
