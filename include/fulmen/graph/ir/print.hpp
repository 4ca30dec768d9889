#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph {

inline std::string text_of(const Sizes& sizes) {
  std::vector<std::string> texts;
  for (const Size& size : sizes) texts.push_back(size.text());
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

/// As in `%3: Float[s0, 64]`. Strides and an offset show unless the view is plainly row-major.
inline std::string text_of(const View& view) {
  std::string text = fmt::format("%{}: {}{}", view.value, c10::toString(view.type), text_of(view.sizes));
  const Sizes usual = row_major_strides(view.sizes);
  for (std::size_t d = 0; d < view.dim(); ++d) {
    if (view.sizes[d].is_same(1) || view.strides[d].is_same(usual[d])) continue;
    text += " by " + text_of(view.strides);
    break;
  }
  return view.offset.is_same(0) ? text : text + " from " + view.offset.text();
}

inline std::string text_of(std::span<const View> views) {
  std::vector<std::string> texts;
  for (const View& view : views) texts.push_back(text_of(view));
  return fmt::to_string(fmt::join(texts, ", "));
}

inline std::string text_of(const Node& node) {
  const std::string_view name =
      node.primitive == Primitive::call ? name_of(node.invocation->op) : info_of(node.primitive).name;
  return fmt::format("{}{}{}({})", text_of(node.writes), node.writes.empty() ? "" : " = ", name, text_of(node.reads));
}

/// A line for each value that comes from outside, for each node, and for what is handed out.
inline std::string text_of(const Graph& graph) {
  constexpr std::array roles{"", "constant", "input", "live input", "draw", "kept", "seed"};
  std::string text;
  for (std::size_t i = 0; i < graph.values.size(); ++i) {
    const Value& value = graph.values[i];
    if (value.role == Value::Role::computed) continue;
    const std::string index = value.index == none ? "" : fmt::format(" {}", value.index);
    text += fmt::format("%{} = {}{}\n", i, roles.at(static_cast<std::size_t>(value.role)), index);
  }
  Phase phase = Phase::forward;
  for (const Node& node : graph.nodes) {
    if (std::exchange(phase, node.phase) != node.phase) text += "backward\n";
    text += text_of(node) + '\n';
  }
  for_each_result(graph, [&](const View& view) { text += fmt::format("return {}\n", text_of(view)); });
  return text;
}

}  // namespace fulmen::detail::graph
