#pragma once

#include <algorithm>
#include <cstddef>

#include <fulmen/graph/backends/backend.hpp>
#include <fulmen/graph/backends/onnx/primitives.hpp>
#include <fulmen/graph/backends/onnx/writers.hpp>
#include <fulmen/graph/ops/table.hpp>

namespace fulmen::detail::graph::onnx {

/// Turns a graph into ONNX's operators.
struct Onnx {
  static constexpr bool is_strided = false;
  static constexpr bool is_file = true;
  static constexpr bool is_exact = false;

  static bool takes_whole(const Node& call) {
    const auto found = writers().find(plain_name(call.invocation->op));
    const auto is_lazy = [](const View& view) { return view.is_conjugate || view.is_negative; };
    if (found == writers().end() || has_out_argument(call.invocation->op) || std::ranges::any_of(call.reads, is_lazy))
      return false;
    if (c10::isComplexType(call.type()) && !call.name.starts_with("_fft")) return false;
    return found->second.suits == nullptr || found->second.suits(NamedArguments{call});
  }
  static bool supports(const Node& node, const Graph& /*graph*/) { return operators().contains(node.primitive); }

  static void translate(const Node& node, Draft& draft, Values& values) {
    draft.origin = fmt::format("aten::{}", node.name);
    const Wires results = node.invocation ? writers().at(plain_name(node.invocation->op)).write({draft, values, node})
                                          : Wires{wire_for(node, draft, values)};
    for (std::size_t i = 0; i < results.size(); ++i) {
      const View out = as_real(node.writes[i]);
      values.write(out, results[i].cast(out.type));
    }
  }
};

static_assert(Backend<Onnx>);

}  // namespace fulmen::detail::graph::onnx
