#pragma once

// The gradient of a recurrent layer's weights is a sum of one shallow product for each time step. One deep product of
// the stacked factors gives the same, and writes the result once.

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fulmen/graph/decompose/builder.hpp>

namespace fulmen::detail::graph {

/// By value, the products of which it is the sum. Each term of such a sum has no other reader.
inline std::unordered_map<std::size_t, std::vector<const Node*>> sums_of_products(const Graph& graph,
                                                                                  const Builder& builder) {
  std::vector<std::size_t> uses(graph.values.size());
  for (const Node& node : graph.nodes) graph.for_each_need(node, [&](std::size_t value) { ++uses[value]; });
  for_each_result(graph, [&](const View& view) { ++uses[view.value]; });
  std::unordered_map<std::size_t, std::vector<const Node*>> sums;
  for (const Node& node : graph.nodes) {
    if (node.primitive == Primitive::matmul && node.writes[0].dim() == 2 && builder.is_stable(node.reads[0].value) &&
        builder.is_stable(node.reads[1].value)) {
      sums[node.writes[0].value] = {&node};
    }
    if (node.primitive != Primitive::add) continue;
    const View& out = node.writes[0];
    const auto is_term = [&](const View& view) {
      return sums.contains(view.value) && uses[view.value] == 1 && sums[view.value][0]->phase == node.phase &&
             graph.is_whole(view) && view.sizes == out.sizes && view.has_strides(out.strides);
    };
    if (!std::ranges::all_of(node.reads, is_term) || !graph.is_whole(out) || graph.values[out.value].previous != none)
      continue;
    const View& first = sums[node.reads[0].value][0]->writes[0];
    const View& second = sums[node.reads[1].value][0]->writes[0];
    if (first.sizes != second.sizes || !first.is_contiguous() || !second.is_contiguous()) continue;
    std::vector<const Node*> terms = std::move(sums.extract(node.reads[0].value).mapped());
    std::ranges::copy(sums.extract(node.reads[1].value).mapped(), std::back_inserter(terms));
    sums[out.value] = std::move(terms);
  }
  return sums;
}

inline constexpr std::size_t fewest_joined_products = 4;

/// The products and sums that it replaces become dead code.
inline void join_products(Graph& graph, const Target& target) {
  Builder builder{graph, target};
  auto sums = sums_of_products(graph, builder);
  std::erase_if(sums, [](const auto& sum) { return sum.second.size() < fewest_joined_products; });
  if (sums.empty()) return;
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (const Node& node : nodes) {
    const auto sum = node.primitive == Primitive::add ? sums.find(node.writes[0].value) : sums.end();
    Size depth = 0;
    for (std::size_t i = 0; sum != sums.end() && i < sum->second.size(); ++i)
      depth = depth + sum->second[i]->reads[1].sizes[0];
    // Stacking the factors must move fewer numbers than adding the results would.
    const Sizes sizes = sum == sums.end() ? Sizes{0, 0} : sum->second[0]->writes[0].sizes;
    if (sum == sums.end() || depth * (sizes[0] + sizes[1]) > sizes.product() * (2 * std::ssize(sum->second))) {
      graph.nodes.push_back(node);
      continue;
    }
    builder.source = &node;
    View left = builder.fresh({depth, sizes[0]}, node.type());
    View right = builder.fresh({depth, sizes[1]}, node.type());
    Size at = 0;
    for (const Node* term : sum->second) {
      const Size& own = term->reads[1].sizes[0];
      builder.write(left, left.narrowed(0, at, own), term->reads[0].transposed());
      builder.write(right, right.narrowed(0, at, own), term->reads[1]);
      at = at + own;
    }
    Node& joined = graph.nodes.emplace_back(*sum->second[0]);
    joined.reads = {left.transposed(), right};
    joined.writes[0].value = node.writes[0].value;
  }
}

}  // namespace fulmen::detail::graph
