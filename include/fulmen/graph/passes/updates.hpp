#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include <fulmen/graph/backends/backend.hpp>

namespace fulmen::detail::graph {

/// Puts each parameter's update where its gradient is complete and nothing reads it any more. What an update does, if
/// anything, is decided in each step.
inline void add_updates(Graph& graph, const Target& target) {
  std::vector<std::size_t> last_use(graph.values.size());
  std::vector<std::size_t> live_inputs;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const View& view : graph.nodes[i].reads) last_use[view.value] = i + 1;
    for (const View& view : graph.nodes[i].writes) last_use[view.value] = i + 1;
  }
  for (std::size_t i = 0; i < graph.values.size(); ++i) {
    if (graph.values[i].role != Value::Role::live_input) continue;
    live_inputs.resize(std::max(live_inputs.size(), graph.values[i].index + 1), none);
    live_inputs[graph.values[i].index] = i;
  }
  std::vector<std::vector<Node>> before(graph.nodes.size() + 1);
  for (std::size_t i = 0; i < graph.gradients.size(); ++i) {
    const auto& [handle, gradient, input] = graph.gradients[i];
    if (input == none || gradient.is_empty()) continue;
    const std::size_t place = last_use[gradient.value];
    View parameter = gradient;
    parameter.value = input < live_inputs.size() ? live_inputs[input] : none;
    const std::size_t after = parameter.defined() ? last_use[parameter.value] : 0;
    if (!parameter.defined()) {
      const Value& like = graph.values[gradient.value];
      parameter.value =
          graph.add({.role = Value::Role::live_input, .bytes = like.bytes, .device = like.device, .index = input});
    }
    Node update{.primitive = Primitive::update,
                .phase = Phase::backward,
                .name = "update",
                .reads = {gradient, parameter},
                .gradient = i};
    if (target.supports(update, graph)) before[std::max(place, after)].push_back(std::move(update));
  }
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (std::size_t i = 0; i < before.size(); ++i) {
    for (Node& update : before[i]) graph.nodes.push_back(std::move(update));
    if (i < nodes.size()) graph.nodes.push_back(std::move(nodes[i]));
  }
}

}  // namespace fulmen::detail::graph
