#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph {

/// Moves small work on weights and numbers, such as a norm's scale for each channel, to the start of its phase. Where
/// it stood, it would keep its neighbours from being fused.
inline void hoist_small_work(Graph& graph) {
  constexpr Index largest = 1024;
  std::vector<bool> is_early(graph.values.size());
  for (std::size_t i = 0; i < is_early.size(); ++i) is_early[i] = graph.values[i].role != Value::Role::computed;
  const auto may_move = [&](const Node& node) {
    if (!is_elementwise(node.form()) && node.form() != Form::copy && node.form() != Form::iota) return false;
    const Value& made = graph.values[node.writes[0].value];
    return made.previous == none && made.bytes.value() <= largest * node.writes[0].item_bytes() &&
           std::ranges::all_of(node.reads, [&](const View& view) { return is_early[view.value]; });
  };
  std::vector<Node> later;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const bool ends_phase = i + 1 == nodes.size() || nodes[i + 1].phase != nodes[i].phase;
    const bool moves = may_move(nodes[i]);
    if (moves) is_early[nodes[i].writes[0].value] = true;
    (moves ? graph.nodes : later).push_back(std::move(nodes[i]));
    if (ends_phase) std::ranges::move(std::exchange(later, {}), std::back_inserter(graph.nodes));
  }
}

}  // namespace fulmen::detail::graph
