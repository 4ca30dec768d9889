#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

#include <fulmen/graph/ir/graph.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph {

/// The nodes that assert or draw, and those that they or the `needed` values depend on. Their needs join `needed`.
inline std::vector<bool> nodes_behind(const Graph& graph, std::vector<bool>& needed) {
  std::vector<bool> behind(graph.nodes.size());
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const Node& node = graph.nodes[i];
    behind[i] = node.is_assertion || node.draws ||
                std::ranges::any_of(node.writes, [&](const View& view) { return needed[view.value]; });
    if (behind[i]) graph.for_each_need(node, [&](std::size_t value) { needed[value] = true; });
  }
  return behind;
}

inline void remove_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for_each_result(graph, [&](const View& view) { needed[view.value] = true; });
  const std::vector<bool> alive = nodes_behind(graph, needed);
  std::vector<Node> kept;
  kept.reserve(graph.nodes.size());
  for (std::size_t i = 0; i < alive.size(); ++i) {
    if (!alive[i]) continue;
    Node& node = kept.emplace_back(std::move(graph.nodes[i]));
    node.has_one_result =
        std::ranges::none_of(node.writes | std::views::drop(1), [&](const View& view) { return needed[view.value]; });
  }
  graph.nodes = std::move(kept);
}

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

/// Moves the assertions of backward, as in that of `max()`, into forward, where a step can still turn eager.
inline void hoist_assertions(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  const std::vector<bool> behind = nodes_behind(graph, needed);
  const auto is_seed = [&](const View& view) { return graph.values[view.value].role == Value::Role::seed; };
  const auto is_in_place = [&](const View& view) { return graph.values[view.value].previous != none; };
  bool has_moved = false;
  for (std::size_t i = 0; i < behind.size(); ++i) {
    Node& node = graph.nodes[i];
    if (!behind[i] || std::exchange(node.phase, Phase::forward) == Phase::forward) continue;
    if (std::ranges::any_of(node.reads, is_seed) || std::ranges::any_of(node.writes, is_in_place))
      refuse("backward hands a tensor's value to the host");
    has_moved = true;
  }
  if (!has_moved) return;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (const Phase phase : {Phase::forward, Phase::backward}) {
    for (Node& node : nodes) {
      if (node.phase == phase) graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace fulmen::detail::graph
