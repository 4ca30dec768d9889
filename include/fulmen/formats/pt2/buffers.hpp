#pragma once

// A graph shows what a model does in training. Its eval mode is that without the writes to its buffers.

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <range/v3/view/reverse.hpp>

#include <fulmen/base/errors.hpp>
#include <fulmen/formats/pt2/program.hpp>

namespace fulmen::detail::pt2 {

class Buffers {
 public:
  struct Buffer {
    std::string name;
    bool is_persistent;
    bool is_real;
  };

  std::map<std::size_t, Buffer> by_slot;

  /// Sets each node's `written_buffer`.
  void find_writes(std::vector<Node>& nodes) {
    for (const auto& [slot, buffer] : by_slot) roots_[slot] = slot;
    for (Node& node : nodes) {
      for (std::size_t i = 0; i < node.arguments.size(); ++i) {
        const auto root = roots_.find(node.arguments[i].value.slot);
        if (root != roots_.end()) follow(node, i, root->second);
      }
    }
  }

  /// The name of a buffer which shows that the model has a branch for eval mode that the graph lacks. Either the
  /// results do not depend on that buffer, or they use its new value without reading it back.
  [[nodiscard]] std::optional<std::string> unused_in_eval(const std::vector<Node>& nodes,
                                                          const std::vector<Argument>& outputs) const {
    const std::set<std::size_t> live = live_in_eval(nodes, outputs);
    for (const Node& node : nodes) {
      if (!node.written_buffer) continue;
      const std::size_t root = roots_.at(node.arguments[*node.written_buffer].value.slot);
      const bool is_assigned =
          node.op->operator_name().name == "aten::copy_" && live.contains(node.arguments[1].value.slot);
      if (by_slot.at(root).is_real && (is_assigned || !live.contains(root))) return by_slot.at(root).name;
    }
    return std::nullopt;
  }

 private:
  /// Notes which results of a node are views of the buffer in slot `root`, and whether the node writes to it.
  void follow(Node& node, std::size_t argument, std::size_t root) {
    if (!node.op) {
      if (node.on_numbers == nullptr && argument < node.results.size()) roots_[node.results[argument]] = root;
      return;
    }
    const c10::FunctionSchema& schema = node.op->schema();
    const c10::AliasInfo* const alias = schema.arguments()[argument].alias_info();
    const std::set<std::string> may_copy{"aten::contiguous", "aten::flatten", "aten::reshape", "aten::to"};
    if (alias == nullptr || may_copy.contains(schema.name())) return;
    for (const std::size_t result : node.results) roots_[result] = root;
    if (!alias->isWrite() || schema.returns().size() != 1 || schema.name() == "aten::detach_") return;
    if (!by_slot.at(root).is_persistent)
      file_failure("it changes '" + by_slot.at(root).name +
                   "', which no checkpoint would hold. Make that a persistent buffer");
    node.written_buffer = argument;
  }

  static std::set<std::size_t> live_in_eval(const std::vector<Node>& nodes, const std::vector<Argument>& outputs) {
    std::set<std::size_t> live;
    const auto use = [&](const Argument& argument) {
      for_each_slot(argument, [&](std::size_t slot) { live.insert(slot); });
    };
    std::ranges::for_each(outputs, use);
    for (const Node& node : nodes | ranges::views::reverse) {
      const bool is_used = std::ranges::any_of(node.results, [&](std::size_t slot) { return live.contains(slot); });
      for (std::size_t i = 0; i < node.arguments.size(); ++i) {
        bool is_needed = is_used || (node.op && node.op->schema().is_mutable());
        if (node.written_buffer) is_needed = is_used && i == *node.written_buffer;
        if (!node.op && node.on_numbers == nullptr)
          is_needed = i < node.results.size() && live.contains(node.results[i]);
        if (is_needed) use(node.arguments[i]);
      }
    }
    return live;
  }

  std::map<std::size_t, std::size_t> roots_;  // for each slot that shows a buffer, the buffer's own
};

}  // namespace fulmen::detail::pt2
