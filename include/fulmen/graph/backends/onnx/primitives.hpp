#pragma once

// The IR's primitives as ONNX's operators. `Sigmoid` is left out, since ONNX Runtime's gives 0 from -18 on.

#include <cstddef>
#include <map>
#include <string_view>

#include <fulmen/graph/backends/onnx/whole_call.hpp>

namespace fulmen::detail::graph::onnx {

/// The operator of each primitive that has one, and null for those that take several.
inline const std::map<Primitive, const char*>& operators() {
  using enum Primitive;
  // clang-format off
  static const std::map<Primitive, const char*> all{
      {abs, "Abs"}, {acos, "Acos"}, {add, "Add"}, {asin, "Asin"}, {atan, "Atan"}, {atanh, "Atanh"}, {ceil, "Ceil"},
      {copy, nullptr}, {cos, "Cos"}, {cosh, "Cosh"}, {divide, "Div"}, {equal, "Equal"}, {erf, "Erf"}, {exp, "Exp"},
      {floor, "Floor"}, {fmod, "Mod"}, {gather_columns, "GatherElements"}, {gather_rows, "Gather"}, {iota, nullptr},
      {less, "Less"}, {less_equal, "LessOrEqual"}, {log, "Log"}, {logical_and, "And"}, {logical_not, "Not"},
      {logical_or, "Or"}, {matmul, nullptr}, {maximum, "Max"}, {minimum, "Min"}, {multiply, "Mul"},
      {not_equal, nullptr}, {pow, "Pow"}, {reduce_max, "ReduceMax"}, {reduce_min, "ReduceMin"},
      {reduce_sum, "ReduceSum"}, {relu, "Relu"}, {round, "Round"}, {scatter_add_columns, nullptr},
      {scatter_add_rows, nullptr}, {select, nullptr}, {sign, nullptr}, {sin, "Sin"}, {sinh, "Sinh"}, {sqrt, "Sqrt"},
      {subtract, "Sub"}, {tan, "Tan"}, {tanh, "Tanh"}, {window_channels, nullptr}, {window_matmul, nullptr}};
  // clang-format on
  return all;
}

inline Wire compared(const Wire& a, std::string_view how, const Wire& b) {
  return as_number(a).then(how, {as_number(b)}).typed(c10::kBool);
}

inline Wire reduction(const Node& node, Wire x) {
  const char* const name = operators().at(node.primitive);
  Integers dims;
  for (std::size_t d = 0; d < node.reads[0].dim(); ++d) {
    if (!node.reads[0].sizes[d].is_same(node.writes[0].sizes[d])) dims.push_back(static_cast<Index>(d));
  }
  x = as_number(x);
  const auto reduced = [&](const Wire& wire, const char* how) { return wire.reduced(how, dims, /*keeps=*/true); };
  if (c10::isFloatingType(x.type) && node.primitive != Primitive::reduce_sum) {
    // ONNX Runtime passes over NaN. This sum is 0, unless there is one.
    return reduced(x, name) + reduced(where(compared(x, "Equal", x), x.number(0), x), "ReduceSum");
  }
  if (x.type != c10::kLong || node.primitive == Primitive::reduce_sum) return reduced(x, name);
  for (const Index d : dims) {  // as in `extreme`
    const Attributes axis{{"axis", d}};
    x = x.then("GatherElements", {x.then(node.primitive == Primitive::reduce_max ? "ArgMax" : "ArgMin", {}, axis)},
               axis);
  }
  return x;
}

/// ONNX Runtime's `Max` and `Min` misjudge integers beyond 32 bits.
inline Wire extreme(bool is_largest, const Wire& a, const Wire& b) {
  if (c10::isFloatingType(a.type)) return a.then(is_largest ? "Max" : "Min", {b});
  return where(compared(a, is_largest ? "Less" : "Greater", b), b, a);
}

/// It scatters elements, and not rows, since ONNX Runtime's threads race where rows repeat.
inline Wire indexing(const Node& node, Wire values, Wire indices) {
  const bool by_rows = node.primitive == Primitive::gather_rows || node.primitive == Primitive::scatter_add_rows;
  const char* const gather = operators().at(node.primitive);
  values = as_number(values);
  Wire is_skipped;
  if (node.indices.skips) {
    is_skipped = compared(indices, "Equal", indices.draft->number(node.indices.skipped, c10::kLong));
    indices = where(is_skipped, indices.number(0), indices);
  }
  const auto masked = [&](const Wire& x) { return node.indices.skips ? where(is_skipped, x.number(0), x) : x; };
  if (gather != nullptr)
    return masked(values.then(gather, {by_rows ? indices.reshaped({-1}) : indices}, {{"axis", Index{1}}}));
  return values.number(0)
      .expanded(node.writes[0].sizes)
      .then("ScatterElements", {by_rows ? indices.expanded(node.reads[0].sizes) : indices, masked(values)},
            {{"axis", Index{1}}, {"reduction", std::string{"add"}}});
}

/// ONNX Runtime would fuse `MatMul` with a transposition into an operator that it lacks for float64.
inline Wire product(const Wire& a, const Wire& b) {
  if (a.type != c10::kDouble) return a.then("MatMul", {b});
  return a.then("Einsum", {b}, {{"equation", std::string{"...ij,...jk->...ik"}}});
}

inline Wire windows(const Node& node, const Wire& a, const Wire& b) {
  const Sizes& sizes = node.writes[0].sizes;
  const Size& depth = node.reads[1].sizes[0];
  if (node.primitive == Primitive::window_matmul) return product(a.reshaped({sizes[0], depth}), b);
  return (a.reshaped({sizes[0], depth, sizes[1]}) * b).reduced("ReduceSum", {1}, /*keeps=*/false);
}

/// The result of a primitive, which the caller must still cast to the node's type.
inline Wire wire_for(const Node& node, Draft& draft, Values& values) {
  const View& out = node.writes.front();
  Wires x;
  for (const View& view : node.reads) x.push_back(values.read(view));
  const char* const name = operators().at(node.primitive);
  if (node.form() == Form::reduction) return reduction(node, x[0]);
  if (node.form() == Form::indexing) return indexing(node, x[0], x[1]);
  if (node.form() == Form::windows) return windows(node, x[0], x[1]);
  if (node.form() == Form::comparison)
    return name != nullptr ? compared(x[0], name, x[1]) : compared(x[0], "Equal", x[1]).then("Not");
  switch (node.primitive) {
    case Primitive::copy:
      return node.reads[0].sizes.are_same(out.sizes) ? x[0] : x[0].expanded(out.sizes);
    case Primitive::fmod:
      return x[0].then(name, {x[1]}, {{"fmod", Index{1}}});
    case Primitive::iota:
      return range_up_to(draft, out.sizes[0]);
    case Primitive::matmul:
      return product(x[0], x[1]);
    case Primitive::maximum:
    case Primitive::minimum:
      return extreme(node.primitive == Primitive::maximum, x[0], x[1]);
    case Primitive::relu:
      return c10::isFloatingType(out.type) ? x[0].then(name) : extreme(/*is_largest=*/true, x[0], x[0].number(0));
    case Primitive::select:
      return where(x[0], as_number(x[1]), as_number(x[2]));
    case Primitive::sign:  // `Sign` would keep NaN
      return compared(x[0], "Greater", x[0].number(0)).cast(c10::kInt) -
             compared(x[0], "Less", x[0].number(0)).cast(c10::kInt);
    default:
      return draft.add(name, x, {}).front();
  }
}

}  // namespace fulmen::detail::graph::onnx
