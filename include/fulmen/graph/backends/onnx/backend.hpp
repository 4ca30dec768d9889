#pragma once

#include <cstddef>
#include <string_view>

#include <fulmen/graph/backends/backend.hpp>
#include <fulmen/graph/backends/onnx/functions.hpp>
#include <fulmen/graph/backends/onnx/layers.hpp>
#include <fulmen/graph/backends/onnx/movement.hpp>
#include <fulmen/graph/backends/onnx/primitives.hpp>
#include <fulmen/graph/ops/table.hpp>

namespace fulmen::detail::graph::onnx {

/// Turns a graph into ONNX's operators.
struct Onnx {
  static constexpr bool is_strided = false;
  static constexpr bool is_exact = false;

  static bool takes_whole(const Node& call) { return whole().contains(plain_name(call.invocation->op)); }
  static bool supports(const Node& node, const Graph& /*graph*/) { return operators().contains(node.primitive); }

  static void translate(const Node& node, Draft& draft, Values& values) {
    draft.origin = node.invocation ? name_of(node.invocation->op) : fmt::format("aten::{}", node.name);
    if (node.is_assertion) refuse("{} hands a tensor's value to the host", draft.origin);
    const Wires results = node.invocation ? wires_for({draft, values, node}) : Wires{wire_for(node, draft, values)};
    if (results.empty()) refuse("{} has no counterpart for these arguments", draft.origin);
    for (std::size_t i = 0; i < node.writes.size(); ++i) {
      if (i < results.size()) {
        values.write(node.writes[i], results[i].cast(node.writes[i].type));
      } else {
        values.withhold(node.writes[i], fmt::format("result {} of {} has no counterpart", i, draft.origin));
      }
    }
  }

 private:
  static const Writers& whole() {
    static const Writers all = [] {
      Writers some = layers();
      some.merge(movement());
      return some;
    }();
    return all;
  }

  static Wires wires_for(Op op) {
    static const Writers others = functions();
    const c10::OperatorHandle& handle = op.node.invocation->op;
    const std::string_view name = plain_name(handle);
    if (has_out_argument(handle)) return {};
    if (whole().contains(name)) return whole().at(name)(op);
    if (others.contains(name)) return others.at(name)(op);
    if (namesakes().contains(name)) return {op["self"].then(namesakes().at(name))};
    if (row_of(handle).rule == nullptr) refuse("{} has no counterpart that fulmen knows", op.draft.origin);
    return {};
  }
};

static_assert(Backend<Onnx>);

}  // namespace fulmen::detail::graph::onnx
