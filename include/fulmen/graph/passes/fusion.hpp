#pragma once

// Gathers nodes into stages. A stage works through its data chunk by chunk, and runs all its nodes on one chunk while
// that is in the cache. No sum changes its order, so fusion changes no bit.

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/graph/passes/loops.hpp>

namespace fulmen::detail::graph {

/// A product and the loops that run on its tiles; loops that share their rows; or any single node.
struct Stage {
  std::vector<Node> nodes;
  Index rows = 1;  ///< Of loops. It divides the outermost axis of each.

  [[nodiscard]] const Node& head() const { return nodes.front(); }
};

class Fusion {
 public:
  explicit Fusion(Graph& graph)
      : graph_{graph}, taken_(graph.nodes.size()), pending_(graph.values.size()), readers_(graph.values.size()) {
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      for (const View& view : graph.nodes[i].writes) pending_[view.value] = true;
      for (const View& view : graph.nodes[i].reads) readers_[view.value].push_back(i);
    }
  }

  std::vector<Stage> stages() && {
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (taken_[i]) continue;
      const Node& node = graph_.nodes[i];
      if (!joins_rows(node))
        stages_.push_back({{}, node.is_loop() && !folds_rows(node) ? node.loop.axes.front().size : 1});
      take(i);
      if (stages_.back().head().kind == Node::Kind::product) take_tails();
    }
    graph_.nodes.clear();
    return std::move(stages_);
  }

 private:
  static constexpr std::size_t longest_stage = 48;
  static constexpr Index fewest_rows = 8;

  void take(std::size_t index) {
    taken_[index] = true;
    for (const View& view : graph_.nodes[index].writes) pending_[view.value] = false;
    stages_.back().nodes.push_back(std::move(graph_.nodes[index]));
  }

  /// Moves the elementwise readers of a product, and theirs in turn, up to it.
  void take_tails() {
    const View tile = stages_.back().head().writes.front();
    if (tile.dim() != 2 || !tile.is_contiguous()) return;
    std::vector made{tile.value};
    for (std::size_t next = 0; next < made.size(); ++next) {
      for (const std::size_t index : readers_[made[next]]) {
        if (taken_[index] || !may_follow(graph_.nodes[index], tile, made)) continue;
        Node& node = graph_.nodes[index];
        if (node.loop.axes.size() == 1) {
          Axis rows{tile.sizes[0], node.loop.axes[0].strides};
          for (Index& stride : rows.strides) stride *= tile.sizes[1];
          node.loop.axes = {rows, {tile.sizes[1], node.loop.axes[0].strides}};
        }
        if (!node.writes.empty()) made.push_back(node.writes.front().value);
        take(index);
      }
    }
  }

  [[nodiscard]] bool may_follow(const Node& node, const View& tile, const std::vector<std::size_t>& made) const {
    const Node& product = stages_.back().head();
    if (node.phase != product.phase || (node.kind != Node::Kind::map && node.kind != Node::Kind::update)) return false;
    const std::vector<View> views = operands_of(node);
    const Axes& axes = node.loop.axes;
    if (views[0].numel() != tile.numel() || axes.size() > 2 || (axes.size() == 2 && axes[1].size != tile.sizes[1]))
      return false;
    if (node.kind == Node::Kind::update) {
      const std::size_t parameter = node.reads[1].value;
      const auto reads_it = [&](const Node& other) {
        return std::ranges::count(other.reads, parameter, &View::value) > 0;
      };
      const auto is_done = [&](std::size_t reader) { return taken_[reader] || &graph_.nodes[reader] == &node; };
      return std::ranges::all_of(readers_[parameter], is_done) && std::ranges::none_of(stages_.back().nodes, reads_it);
    }
    if (graph_.values[views[0].value].previous != none || !graph_.is_whole(views[0])) return false;
    return std::ranges::all_of(node.reads, [&](const View& view) {
      if (std::ranges::count(made, view.value) == 0) return !pending_[view.value];
      return view.offset == 0 && view.type == c10::kFloat &&
             view.expanded(views[0].sizes).has_strides(views[0].strides);
    });
  }

  static bool folds_rows(const Node& node) {
    return node.kind == Node::Kind::reduce && node.loop.axes.front().strides[0] == 0;
  }

  /// The bytes from one row of an operand to the next, if each row keeps to its own stretch of memory. Otherwise 0.
  static Index pitch_of(const Node& node, std::size_t operand, Index rows) {
    const View& view = operand == 0 ? node.writes[0] : node.reads[operand - 1];
    const Axis& outer = node.loop.axes.front();
    const Index pitch = outer.strides[operand] * (outer.size / rows);
    Index end = ((view.offset + 1) * view.item_bytes()) + pitch - outer.strides[operand];
    for (const Axis& axis : std::span{node.loop.axes}.subspan(1)) end += (axis.size - 1) * axis.strides[operand];
    return end <= pitch ? pitch : 0;
  }

  /// Whether one of them writes memory that the other uses in other rows.
  [[nodiscard]] bool conflict(const Node& first, const Node& second, Index rows) const {
    const auto memory = [&](const Node& node, std::size_t i) {
      return graph_.memory_of((i == 0 ? node.writes[0] : node.reads[i - 1]).value);
    };
    for (std::size_t i = 0; i <= first.reads.size(); ++i) {
      for (std::size_t k = 0; k <= (i == 0 ? second.reads.size() : 0); ++k) {
        if (memory(first, i) != memory(second, k)) continue;
        if (pitch_of(first, i, rows) == 0 || pitch_of(first, i, rows) != pitch_of(second, k, rows)) return true;
      }
    }
    return false;
  }

  bool joins_rows(const Node& node) {
    const auto has_rows = [](const Node& each) {
      return each.is_loop() && each.kind != Node::Kind::update && !folds_rows(each);
    };
    if (stages_.empty() || !has_rows(node)) return false;
    Stage& stage = stages_.back();
    if (!has_rows(stage.head()) || stage.head().phase != node.phase || stage.nodes.size() == longest_stage)
      return false;
    const Index outer = node.loop.axes.front().size;
    const Index rows = std::gcd(stage.rows, outer);
    if (rows < std::min(std::max(stage.rows, outer), fewest_rows) ||
        std::ranges::any_of(stage.nodes, [&](const Node& earlier) { return conflict(earlier, node, rows); })) {
      return false;
    }
    stage.rows = rows;
    return true;
  }

  Graph& graph_;
  std::vector<Stage> stages_;
  std::vector<bool> taken_;                        // by node
  std::vector<bool> pending_;                      // by value: its node is in no stage yet
  std::vector<std::vector<std::size_t>> readers_;  // by value
};

}  // namespace fulmen::detail::graph
