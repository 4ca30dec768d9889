#pragma once

// The IR's primitives as ONNX's operators.

#include <cstddef>
#include <map>
#include <string_view>

#include <fulmen/graph/backends/onnx/source.hpp>

namespace fulmen::detail::graph::onnx {

/// The operator of each primitive that has one, and null for those that take several.
inline const std::map<Primitive, const char*>& operators() {
  using enum Primitive;
  static const std::map<Primitive, const char*> all{{abs, "Abs"},
                                                    {add, "Add"},
                                                    {copy, nullptr},
                                                    {cos, "Cos"},
                                                    {divide, "Div"},
                                                    {equal, "Equal"},
                                                    {erf, "Erf"},
                                                    {exp, "Exp"},
                                                    {expm1, nullptr},
                                                    {iota, nullptr},
                                                    {less, "Less"},
                                                    {less_equal, "LessOrEqual"},
                                                    {log, "Log"},
                                                    {log1p, nullptr},
                                                    {logical_and, "And"},
                                                    {logical_not, "Not"},
                                                    {logical_or, "Or"},
                                                    {matmul, "MatMul"},
                                                    {maximum, "Max"},
                                                    {minimum, "Min"},
                                                    {multiply, "Mul"},
                                                    {not_equal, nullptr},
                                                    {reduce_max, "ReduceMax"},
                                                    {reduce_min, "ReduceMin"},
                                                    {reduce_sum, "ReduceSum"},
                                                    {relu, "Relu"},
                                                    {select, nullptr},
                                                    {sigmoid, "Sigmoid"},
                                                    {sign, "Sign"},
                                                    {sin, "Sin"},
                                                    {sqrt, "Sqrt"},
                                                    {subtract, "Sub"},
                                                    {tanh, "Tanh"}};
  return all;
}

inline Integers reduced_dims(const Node& node) {
  Integers dims;
  for (std::size_t d = 0; d < node.reads[0].dim(); ++d) {
    if (node.reads[0].sizes[d] != node.writes[0].sizes[d]) dims.push_back(static_cast<Index>(d));
  }
  return dims;
}

/// It may have another type than the node's result.
inline Wire wire_for(const Node& node, Draft& draft, Values& values) {
  const View& out = node.writes.front();
  Wires x;
  for (const View& view : node.reads) x.push_back(values.read(view));
  const char* const name = operators().at(node.primitive);
  if (node.form() == Form::reduction) return countable(x[0]).reduced(name, reduced_dims(node), /*keeps=*/true);
  if (node.form() == Form::comparison) {
    const Wire answer = countable(x[0]).then(name != nullptr ? name : "Equal", {countable(x[1])}).typed(c10::kBool);
    return name != nullptr ? answer : answer.then("Not");
  }
  switch (node.primitive) {
    case Primitive::copy:
      return node.reads[0].sizes == out.sizes ? x[0] : x[0].expanded(integers_of(out.sizes));
    case Primitive::expm1:
      return x[0].then("Exp") + -1;
    case Primitive::iota:
      return counting(draft, out.sizes[0].value());
    case Primitive::log1p:
      return (x[0] + 1).then("Log");
    case Primitive::select:
      return where(x[0], countable(x[1]), countable(x[2]));
    default:
      return draft.add(name, x, {}).front();
  }
}

}  // namespace fulmen::detail::graph::onnx
