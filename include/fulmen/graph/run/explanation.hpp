#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/graph/passes/fusion.hpp>

namespace fulmen::detail::graph {

/// A line that says who runs a stage, on which shape, and which of LibTorch's operations it does.
inline std::string explanation_of(const Stage& stage) {
  const Node& head = stage.head();
  std::vector<std::string_view> names;
  for (const Node& node : stage.nodes) {
    if (names.empty() || names.back() != node.name) names.push_back(node.name);
  }
  const View& subject =
      head.writes.empty() || head.kind == Node::Kind::reduce ? head.reads.front() : head.writes.front();
  std::string shape = fmt::format("[{}]", fmt::join(subject.sizes, ", "));
  std::string_view kind = "loop";
  if (head.kind == Node::Kind::library) {
    kind = "LibTorch";
    shape += fmt::format(" {}", c10::toString(subject.type));
  } else if (head.kind == Node::Kind::product) {
    kind = "product";
    shape += fmt::format(" over {}", head.reads.front().sizes.back());
  }
  return fmt::format("  {:<9}{:<24} {}\n", kind, shape, fmt::join(names, " + "));
}

inline std::string explanation_of(std::span<const Stage> stages, const Kernels& kernels) {
  const auto left =
      std::ranges::count(stages, Node::Kind::library, [](const Stage& stage) { return stage.head().kind; });
  std::string text = fmt::format("{} {} kernels, {} operations left to LibTorch\nforward\n", std::ssize(stages) - left,
                                 kernels.name, left);
  Phase phase = Phase::forward;
  for (const Stage& stage : stages) {
    if (std::exchange(phase, stage.head().phase) != stage.head().phase) text += "backward\n";
    text += explanation_of(stage);
  }
  return text;
}

}  // namespace fulmen::detail::graph
