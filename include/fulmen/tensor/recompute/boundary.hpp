#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

// Where a block's part of autograd's graph meets the rest: at its inputs, its parameters and what it captures.

namespace fulmen::detail {

using torch::autograd::variable_list;

[[noreturn]] void refuse_other_tensors();

/// The nodes that this thread makes from construction until `close`.
struct NodeSpan {
  std::uint64_t thread = at::RecordFunction::currentThreadId();
  std::uint64_t first = at::sequence_number::peek();
  std::uint64_t end = first;

  void close();
  [[nodiscard]] bool contains(const torch::autograd::Node& node) const {
    return node.thread_id() == thread && first <= node.sequence_nr() && node.sequence_nr() < end;
  }
};

class Boundary {
  using Edge = torch::autograd::Edge;

 public:
  /// Finds the edges that lead from the nodes of the block's first run to others. Returns an empty tensor on each.
  variable_list find(const variable_list& outputs, const NodeSpan& first_run);

  /// The gradients that a later run sends along those edges. Its graph is cut there meanwhile, so nothing beyond
  /// runs: neither a hook, nor the history of one captured tensor that leads to another.
  [[nodiscard]] variable_list gradients(variable_list outputs, const variable_list& seeds, const NodeSpan& run) const;

 private:
  using Key = std::pair<const void*, std::uint32_t>;

  static Key key_of(const Edge& edge) { return {edge.function.get(), edge.input_nr}; }

  static std::vector<Edge> edges_of(const variable_list& tensors);

  /// A leaf that takes the same gradients as the edge, and has next to no memory.
  static at::Tensor leaf_like(const Edge& edge);

  /// Shows `follows` each edge from the roots on, and goes on behind those for which it returns true.
  template <class Follows>
  static void walk(std::vector<Edge>& roots, const Follows& follows) {
    std::vector<std::vector<Edge>*> pending{&roots};
    std::unordered_set<const void*> seen;
    for (std::size_t i = 0; i < pending.size(); ++i) {
      for (Edge& edge : *pending[i]) {
        if (edge.is_valid() && follows(edge) && seen.insert(edge.function.get()).second)
          pending.push_back(&edge.function->next_edges());
      }
    }
  }

  NodeSpan first_run_;
  std::map<Key, std::size_t> places_;  // whoever has the tensors from `find` keeps these nodes alive
};

}  // namespace fulmen::detail
