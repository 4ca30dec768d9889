#pragma once

// Gathers nodes into groups. A group works through its data chunk by chunk, and runs all its nodes on one chunk while
// that is in the cache. No sum changes its order, so fusion changes no bit.

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/graph/backends/cpu/axes.hpp>

namespace fulmen::detail::graph::cpu {

struct ScheduledNode : Node {
  Axes axes{};  ///< If it is a loop.

  // These two are for the present step.
  [[nodiscard]] Index elements() const {
    Index product = 1;
    for (const Axis& axis : axes) product *= axis.size.value();
    return product;
  }
  /// How many of a group's `rows` must be in one chunk.
  [[nodiscard]] Index rows_together(Index rows) const {
    return sums_columns(*this, axes) ? rows_in_block / std::gcd(rows_in_block, axes[0].size.value() / rows) : 1;
  }
};

/// A product and its epilogue, which runs on its tiles; loops that share their rows; or any single node.
struct Group {
  std::vector<ScheduledNode> nodes;
  Size rows = 1;  ///< Of loops. It divides the outermost axis of each.

  [[nodiscard]] const ScheduledNode& head() const { return nodes.front(); }
};

class Fusion {
 public:
  /// Moves the nodes out of the graph.
  explicit Fusion(Graph& graph)
      : graph_{graph},
        memory_of_{graph.memories()},
        taken_(graph.nodes.size()),
        pending_(graph.values.size()),
        readers_(graph.values.size()) {
    nodes_.reserve(graph.nodes.size());
    for (Node& node : std::exchange(graph.nodes, {})) {
      for (const View& view : node.writes) pending_[view.value] = true;
      for (const View& view : node.reads) readers_[view.value].push_back(nodes_.size());
      Axes axes = is_loop(node) ? axes_of(node) : Axes{};
      nodes_.push_back({std::move(node), std::move(axes)});
    }
  }

  std::vector<Group> groups() && {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (taken_[i]) continue;
      const ScheduledNode& node = nodes_[i];
      if (!joins_rows(node))
        groups_.push_back({{}, is_loop(node) && !needs_all_rows(node) ? node.axes.front().size : 1});
      take(i);
      if (is_product(groups_.back().head().form())) take_epilogue();
    }
    return std::move(groups_);
  }

 private:
  static constexpr std::size_t largest_group = 48;
  static constexpr Index fewest_rows = 8;
  static constexpr Index largest_chunk = 32768;

  void take(std::size_t index) {
    taken_[index] = true;
    for (const View& view : nodes_[index].writes) pending_[view.value] = false;
    groups_.back().nodes.push_back(std::move(nodes_[index]));
  }

  /// Moves the elementwise readers of a product, and theirs in turn, up to it.
  void take_epilogue() {
    const View tile = groups_.back().head().writes.front();
    if (tile.dim() != 2 || !tile.is_contiguous()) return;
    std::vector made{tile.value};
    for (std::size_t next = 0; next < made.size(); ++next) {
      for (const std::size_t index : readers_[made[next]]) {
        if (groups_.back().nodes.size() == largest_group) return;
        if (taken_[index] || !may_follow(nodes_[index], tile, made)) continue;
        ScheduledNode& node = nodes_[index];
        if (node.axes.size() == 1) {
          Axis rows{tile.sizes[0], node.axes[0].strides};
          for (Size& stride : rows.strides) stride = stride * tile.sizes[1];
          node.axes = {rows, {tile.sizes[1], node.axes[0].strides}};
        }
        if (!node.writes.empty()) made.push_back(node.writes.front().value);
        take(index);
      }
    }
  }

  /// Whether a node can run on each finished tile of the product. `made` lists the values that the group has written.
  [[nodiscard]] bool may_follow(const ScheduledNode& node, const View& tile,
                                const std::vector<std::size_t>& made) const {
    const std::vector<ScheduledNode>& earlier = groups_.back().nodes;
    if (node.phase != earlier.front().phase || (!is_elementwise(node.form()) && node.form() != Form::update))
      return false;
    const View out = operands_of(node).front();
    if (!out.numel().is_same(tile.numel()) || node.axes.size() > 2 ||
        (node.axes.size() == 2 && !node.axes[1].size.is_same(tile.sizes[1])))
      return false;
    if (node.form() == Form::update) {
      const std::size_t parameter = node.reads[1].value;
      const auto reads_it = [&](const Node& other) {
        return std::ranges::count(other.reads, parameter, &View::value) > 0;
      };
      const auto is_done = [&](std::size_t reader) { return taken_[reader] || &nodes_[reader] == &node; };
      return std::ranges::all_of(readers_[parameter], is_done) && std::ranges::none_of(earlier, reads_it);
    }
    if (graph_.values[out.value].previous != none || !graph_.is_whole(out)) return false;
    return std::ranges::all_of(node.reads, [&](const View& view) {
      if (std::ranges::count(made, view.value) == 0) return !pending_[view.value];
      return view.offset == 0 && graph_.values[view.value].bytes == tile.numel() * view.item_bytes() &&
             view.expanded(out.sizes).has_strides(out.strides);
    });
  }

  static bool needs_all_rows(const ScheduledNode& node) {
    return node.form() == Form::iota ||
           (node.form() == Form::reduction && node.axes.front().strides[0] == 0 && !sums_columns(node, node.axes));
  }

  static const View& operand_of(const Node& node, std::size_t i) { return i == 0 ? node.writes[0] : node.reads[i - 1]; }

  /// The bytes from one row of an operand to the next, if each row keeps to its own stretch of memory. Otherwise 0.
  static Size pitch_of(const ScheduledNode& node, std::size_t operand, const Size& rows) {
    const View& view = operand_of(node, operand);
    const Axis& outer = node.axes.front();
    const Size pitch = outer.strides[operand] * (outer.size / rows);
    Size end = ((view.offset + 1) * view.item_bytes()) + pitch - outer.strides[operand];
    for (const Axis& axis : std::span{node.axes}.subspan(1)) end = end + ((axis.size - 1) * axis.strides[operand]);
    return end <= pitch ? pitch : 0;
  }

  /// Whether one of them writes memory that the other uses in other rows.
  [[nodiscard]] bool conflict(const ScheduledNode& first, const ScheduledNode& second, const Size& rows) const {
    for (std::size_t i = 0; i <= first.reads.size(); ++i) {
      for (std::size_t k = 0; k <= (i == 0 ? second.reads.size() : 0); ++k) {
        if (memory_of_[operand_of(first, i).value] != memory_of_[operand_of(second, k).value]) continue;
        const Size pitch = pitch_of(first, i, rows);
        if (pitch.is_same(0) || !pitch.is_same(pitch_of(second, k, rows))) return true;
      }
    }
    return false;
  }

  /// Whether a loop can join the last group. If so, it sets that group's `rows` to what all its loops share.
  bool joins_rows(const ScheduledNode& node) {
    const auto has_rows = [](const ScheduledNode& each) {
      return is_loop(each) && each.form() != Form::update && !needs_all_rows(each);
    };
    if (groups_.empty() || !has_rows(node)) return false;
    Group& group = groups_.back();
    if (!has_rows(group.head()) || group.head().phase != node.phase || group.nodes.size() == largest_group)
      return false;
    const Size& outer = node.axes.front().size;
    const Size rows = common_divisor(group.rows, outer);
    if ((rows.is_constant() && rows.value() < std::min(std::max(group.rows.value(), outer.value()), fewest_rows)) ||
        std::ranges::any_of(group.nodes, [&](const ScheduledNode& earlier) { return conflict(earlier, node, rows); })) {
      return false;
    }
    // A chunk that outgrows the cache costs more than the further pass would.
    const auto least_chunk = [](std::span<const ScheduledNode> nodes, const Size& count, const ScheduledNode& last) {
      Index elements = last.elements();
      Index together = last.rows_together(count.value());
      for (const ScheduledNode& each : nodes) {
        elements = std::max(elements, each.elements());
        together = std::max(together, each.rows_together(count.value()));
      }
      return elements / std::max<Index>(count.value(), 1) * together;
    };
    if (least_chunk(group.nodes, rows, node) >
        std::max({largest_chunk, least_chunk(group.nodes, group.rows, group.head()), least_chunk({}, outer, node)})) {
      return false;
    }
    group.rows = rows;
    return true;
  }

  const Graph& graph_;
  std::vector<std::size_t> memory_of_;
  std::vector<ScheduledNode> nodes_;
  std::vector<Group> groups_;
  std::vector<bool> taken_;                        // by node
  std::vector<bool> pending_;                      // by value: its node is in no group yet
  std::vector<std::vector<std::size_t>> readers_;  // by value
};

}  // namespace fulmen::detail::graph::cpu
