#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/graph/backends/cpu/fusion.hpp>
#include <fulmen/graph/ir/print.hpp>

namespace fulmen::detail::graph {

/// What users are told of one or more programs.
struct Explanation {
  Index kernels = 0;
  Index left_to_libtorch = 0;
  std::string lines;

  Explanation& operator+=(const Explanation& later) {
    kernels += later.kernels;
    left_to_libtorch += later.left_to_libtorch;
    lines += later.lines;
    return *this;
  }

  [[nodiscard]] std::string text() const {
    return fmt::format("{} {} kernels, {} operations left to LibTorch\nforward\n{}", kernels,
                       cpu::chosen_kernels()->name, left_to_libtorch, lines);
  }
};

/// A line that says who runs a group, on which shape, and which of LibTorch's operations it does.
inline std::string line_for(const cpu::Group& group) {
  const Node& head = group.head();
  std::vector<std::string_view> names;
  for (const Node& node : group.nodes) {
    if (names.empty() || names.back() != node.name) names.push_back(node.name);
  }
  const View& subject =
      head.writes.empty() || head.form() == Form::reduction ? head.reads.front() : head.writes.front();
  std::string shape = text_of(subject.sizes);
  std::string_view kind = "loop";
  if (head.form() == Form::call) {
    kind = "LibTorch";
    shape += fmt::format(" {}", c10::toString(subject.type));
  } else if (is_product(head.form())) {
    kind = "product";
    shape += " over " + head.reads[1].sizes[head.reads[1].dim() - 2].text();
  }
  return fmt::format("  {:<9}{:<24} {}\n", kind, shape, fmt::join(names, " + "));
}

inline Explanation explanation_of(std::span<const cpu::Group> groups) {
  Explanation all;
  Phase phase = Phase::forward;
  for (const cpu::Group& group : groups) {
    if (std::exchange(phase, group.head().phase) != group.head().phase) all.lines += "backward\n";
    ++(group.head().form() == Form::call ? all.left_to_libtorch : all.kernels);
    all.lines += line_for(group);
  }
  return all;
}

}  // namespace fulmen::detail::graph
