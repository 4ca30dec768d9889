#pragma once

// Operations that make or move numbers. Their rules in primitives write to parts of memory, which ONNX lacks.

#include <algorithm>
#include <cstddef>

#include <fulmen/graph/backends/onnx/source.hpp>

namespace fulmen::detail::graph::onnx {

template <bool stacks>
Wires join(Op op) {
  const Index axis = op.integer("dim");
  Wires parts;
  for (const Wire& part : op.list("tensors"))
    parts.push_back((stacks ? part.unsqueezed({axis}) : part).cast(op.result().type));
  return op.draft.add("Concat", parts, {{"axis", axis}});
}

/// With one tensor of indices.
inline Wires index(Op op) {
  const Wires indices = op.list("indices");
  if (std::ranges::count(indices, none, &Wire::id) + 1 != std::ssize(indices) || indices.back().id == none) return {};
  return {op["self"].then("Gather", {indices.back()}, {{"axis", std::ssize(indices) - 1}})};
}

inline Wires arange(Op op) {
  Wire steps = counting(op.draft, op.shape()[0]).cast(op.result().type);
  if (op.has("step")) steps = steps * op["step"];
  return {op.has("start") ? steps + op["start"] : steps};
}

inline Wires pad(Op op) {
  const Integers given = op.option("pad").toIntVector();
  const std::size_t dims = op.view("self").dim();
  Integers pads(2 * dims);
  for (std::size_t i = 0; i < given.size(); ++i) pads[(i % 2 * dims) + dims - 1 - (i / 2)] = given[i];
  return {op["self"].then("Pad", {op["self"].integers(pads), op["value"]})};
}

/// The backward of `select`, or of a `slice` with a step of 1.
inline Wires embedded(Op op, const Wire& part, Index given, Index length) {
  const std::size_t d = op.result().wrap(op.integer("dim"));
  const Index size = op.shape()[d];
  const Index first = given < 0 ? std::max<Index>(given + size, 0) : given;
  return {
      part.then("Pad", {part.integers({first, size - first - length}), {}, part.integers({static_cast<Index>(d)})})};
}

inline Wires slice_backward(Op op) {
  const Index length = op.shape("grad_output")[op.result().wrap(op.integer("dim"))];
  return op.is("step", 1) ? embedded(op, op["grad_output"], op.integer("start"), length) : Wires{};
}

inline Wires equals_count(Op op, const Wire& x) {
  return {x.unsqueezed({-1}).then("Equal", {counting(op.draft, op.shape().back())}).typed(c10::kBool)};
}

inline Wires triangle(Op op, Index upper) {
  return {op["self"].then("Trilu", {op.as("diagonal", c10::kLong)}, {{"upper", upper}})};
}

inline Wires repeat(Op op) {
  const Integers times = op.option("repeats").toIntVector();
  return {op["self"].expanded(Integers(times.size(), 1)).then("Tile", {op["self"].integers(times)})};
}

inline Writers movement() {
  return {
      {"arange", arange},
      {"eye", [](Op op) { return equals_count(op, counting(op.draft, op.shape()[0])); }},
      {"one_hot", [](Op op) { return equals_count(op, op["self"]); }},
      {"cat", join<false>},
      {"stack", join<true>},
      {"index", index},
      {"index_select",
       [](Op op) {
         return Wires{op["self"].then("Gather", {op.own("index").reshaped({-1})}, {{"axis", op.integer("dim")}})};
       }},
      {"gather",
       [](Op op) {
         return Wires{op["self"].then("GatherElements", {op.own("index")}, {{"axis", op.integer("dim")}})};
       }},
      {"embedding", [](Op op) { return Wires{op["weight"].then("Gather", {op.own("indices")})}; }},
      {"constant_pad_nd", pad},
      {"tril", [](Op op) { return triangle(op, 0); }},
      {"triu", [](Op op) { return triangle(op, 1); }},
      {"repeat", repeat},
      {"select_backward",
       [](Op op) { return embedded(op, op["grad_output"].unsqueezed({op.integer("dim")}), op.integer("index"), 1); }},
      {"slice_backward", slice_backward},
  };
}

}  // namespace fulmen::detail::graph::onnx
