#pragma once

// Elementwise functions and reductions that have an operator in ONNX, and no rule in primitives.

#include <string_view>
#include <unordered_map>

#include <fulmen/graph/backends/onnx/source.hpp>

namespace fulmen::detail::graph::onnx {

/// Those of one argument, which ONNX's operator of that name takes as it is.
inline const std::unordered_map<std::string_view, std::string_view>& namesakes() {
  static const std::unordered_map<std::string_view, std::string_view> all{
      {"acos", "Acos"}, {"asin", "Asin"},   {"atan", "Atan"}, {"atanh", "Atanh"}, {"ceil", "Ceil"},
      {"cosh", "Cosh"}, {"floor", "Floor"}, {"sinh", "Sinh"}, {"tan", "Tan"}};
  return all;
}

inline Wires rounded_quotient(Op op) {
  if (c10::isFloatingType(op.result().type)) return {};  // LibTorch corrects the quotient's rounding
  const Wire x = op["self"];
  const bool floors = op.option("rounding_mode").toStringRef() == "floor";
  return {(floors ? x - x.then("Mod", {op["other"]}) : x) / op["other"]};
}

inline Wire fold(Op op, const Wire& x, std::string_view how) {
  Integers dims;
  if (op.has("dim") && op.view("self").dim() > 0)
    dims = op.option("dim").isInt() ? Integers{op.integer("dim")} : op.option("dim").toIntVector();
  return x.reduced(how, dims, op.result().dim() == op.view("self").dim());
}

inline Wire place_of(Op op, std::string_view how) {
  const Wire x = countable(op.has("dim") ? op.own("self") : op.own("self").reshaped({-1}));
  const Index axis = op.has("dim") ? op.integer("dim") : 0;
  return x.then(how, {}, {{"axis", axis}, {"keepdims", Index{1}}}).typed(c10::kLong).reshaped(op.shape());
}

inline Writers functions() {
  return {
      {"div", rounded_quotient},
      {"pow", [](Op op) { return Wires{op["self"].then("Pow", {op["exponent"]})}; }},
      {"round", [](Op op) { return op.has("decimals") ? Wires{} : Wires{op["self"].then("Round")}; }},
      {"any", [](Op op) { return Wires{fold(op, countable(op.as("self", c10::kBool)), "ReduceMax")}; }},
      {"all", [](Op op) { return Wires{fold(op, countable(op.as("self", c10::kBool)), "ReduceMin")}; }},
      {"max", [](Op op) { return Wires{fold(op, op["self"], "ReduceMax"), place_of(op, "ArgMax")}; }},
      {"min", [](Op op) { return Wires{fold(op, op["self"], "ReduceMin"), place_of(op, "ArgMin")}; }},
      {"argmax", [](Op op) { return Wires{place_of(op, "ArgMax")}; }},
      {"argmin", [](Op op) { return Wires{place_of(op, "ArgMin")}; }},
      {"cumsum", [](Op op) { return Wires{op["self"].then("CumSum", {op.as("dim", c10::kLong)})}; }},
  };
}

}  // namespace fulmen::detail::graph::onnx
