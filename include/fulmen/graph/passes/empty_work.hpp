#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph {

/// Removes the nodes that write no element, as to `x.slice(0, 1)` of one row. No rule takes them.
inline void remove_empty_work(Graph& graph) {
  std::vector<std::size_t> same(graph.values.size());
  std::iota(same.begin(), same.end(), std::size_t{0});
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (node.writes.empty() || !std::ranges::all_of(node.writes, &View::is_empty)) return false;
    for (const View& view : node.writes) {
      Value& value = graph.values[view.value];
      value.is_uninitialized = true;
      if (value.previous != none) same[view.value] = same[std::exchange(value.previous, none)];
    }
    return true;
  });
  const auto follow = [&](View& view) { view.value = same[view.value]; };
  for (Value& value : graph.values) value.previous = value.previous == none ? none : same[value.previous];
  for (Node& node : graph.nodes) std::ranges::for_each(node.reads, follow);
  for_each_result(graph, follow);
}

}  // namespace fulmen::detail::graph
