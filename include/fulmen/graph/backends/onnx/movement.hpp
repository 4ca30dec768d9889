#pragma once

// Operations that move numbers, and have an operator of their own. Their rules in primitives would take many.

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

inline Wires pad(Op op) {
  const Sizes given = op.sizes("pad");
  const std::size_t dims = op.view("self").dim();
  Sizes pads(2 * dims, 0);
  for (std::size_t i = 0; i < given.size(); ++i) pads[(i % 2 * dims) + dims - 1 - (i / 2)] = given[i];
  return {op["self"].then("Pad", {op.draft.sizes(pads), op["value"]})};
}

inline bool has_dims(Args args) { return args.view("self").dim() > 0; }

inline Writers movement() {
  return {
      {"cat", {join<false>}},
      {"stack", {join<true>}},
      {"constant_pad_nd", {pad}},
      {"gather",
       {[](Op op) {
          return Wires{op["self"].then("GatherElements", {op.own("index")}, {{"axis", op.integer("dim")}})};
        },
        has_dims}},
      {"embedding", {[](Op op) { return Wires{op["weight"].then("Gather", {op.own("indices")})}; }}},
      {"cumsum", {[](Op op) { return Wires{op["self"].then("CumSum", {op.as("dim", c10::kLong)})}; }, has_dims}},
  };
}

}  // namespace fulmen::detail::graph::onnx
