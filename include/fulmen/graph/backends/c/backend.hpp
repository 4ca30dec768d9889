#pragma once

// What C supports, and the passes that prepare a traced graph for it.

#include <algorithm>
#include <utility>

#include <ATen/ops/zeros.h>

#include <fulmen/graph/backends/backend.hpp>
#include <fulmen/graph/backends/c/product.hpp>
#include <fulmen/graph/export/decompose_fully.hpp>
#include <fulmen/graph/ir/verify.hpp>
#include <fulmen/graph/passes/dead_code.hpp>
#include <fulmen/graph/passes/hoist.hpp>
#include <fulmen/graph/passes/join_products.hpp>

namespace fulmen::detail::graph::c {

/// Plain loops in C99.
struct C {
  static constexpr bool is_strided = true;
  static constexpr bool is_file = true;
  static constexpr bool is_exact = false;

  static bool takes_whole(const Node& /*call*/) { return false; }

  static bool supports(const Node& node, const Graph& /*graph*/) {
    const auto is_known = [](const View& view) { return std::ranges::count(types, view.type, &Type::scalar) > 0; };
    if (!std::ranges::all_of(node.reads, is_known) || !std::ranges::all_of(node.writes, is_known)) return false;
    if (is_product(node.form())) return c10::isFloatingType(node.type());
    return is_elementwise(node.form()) ? !pattern_for(node.primitive, node.type()).empty()
                                       : node.form() != Form::squares;
  }
};

static_assert(Backend<C>);

/// A copy of a constant in another layout is made now, and not in each call.
inline void fold_copies(Graph& graph) {
  const Builder builder{graph, target_of<C>};
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (node.primitive != Primitive::copy) return false;
    const View& in = node.reads[0];
    const View& out = node.writes[0];
    const Value& from = graph.values[in.value];
    Value& to = graph.values[out.value];
    if (from.role != Value::Role::constant || to.previous != none || !builder.is_stable(out.value) ||
        to.bytes / out.item_bytes() > from.bytes / in.item_bytes() * 2) {
      return false;
    }
    to.role = Value::Role::constant;
    to.contents = at::zeros({to.bytes.value() / out.item_bytes()}, out.type);
    out.over(to.contents.storage()).copy_(in.over(from.contents.storage()));
    return true;
  });
}

/// A few rows read a wide matrix once, which is fastest if each panel of its columns lies in one piece.
inline void cut_into_panels(Node& product) {
  View& a = product.reads[0];
  View& b = product.reads[1];
  if (product.primitive != Primitive::matmul || b.dim() != 2 || a.sizes[0] >= 4 || b.sizes[1] % widest_tile != 0)
    return;
  const Size panels = b.sizes[1] / widest_tile;
  a = a.expanded({panels, a.sizes[0], a.sizes[1]});
  for (View* view : {&b, product.writes.data()})
    *view = view->restrided({panels, view->sizes[0], widest_tile},
                            {view->strides[1] * widest_tile, view->strides[0], view->strides[1]});
}

/// Gives products their second factors with dense rows, and each output memory of its own in row-major order.
inline void lay_out(Graph& graph) {
  Builder builder{graph, target_of<C>};
  for (Node& node : std::exchange(graph.nodes, {})) {
    builder.source = &node;
    const bool is_constant = is_product(node.form()) && graph.values[node.reads[1].value].role == Value::Role::constant;
    if (is_product(node.form()) && Product{node}.wants_dense_rows(is_constant)) {
      if (is_constant) cut_into_panels(node);
      node.reads[1] = builder.contiguous(node.reads[1]);
    }
    graph.nodes.push_back(node);
  }
  const Node last{.phase = graph.nodes.empty() ? Phase::forward : graph.nodes.back().phase, .name = "clone"};
  builder.source = &last;
  for (View& output : graph.outputs) {
    type_of(output.type);
    output = builder.contiguous(output);
  }
}

inline void lower(Graph& graph) {
  decompose_fully(graph, target_of<C>);
  join_products(graph, target_of<C>);
  remove_dead_code(graph);
  fold_copies(graph);
  lay_out(graph);
  fold_copies(graph);
  hoist_small_work(graph);
  verify(graph);
}

}  // namespace fulmen::detail::graph::c
