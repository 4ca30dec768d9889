#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <ATen/SequenceNumber.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <fulmen/base/errors.hpp>

// Where a block's part of autograd's graph meets the rest: at its inputs, its parameters and what it captures.

namespace fulmen::detail {

using torch::autograd::variable_list;

[[noreturn]] inline void refuse_other_tensors() {
  misconfigured(
      "[checkpoint_activations] in backward the block uses another tensor than at first. Pass a variable that changes "
      "as an argument, or capture it by value, and compute on the calling thread.");
}

/// The nodes that this thread makes from construction until `close`.
struct NodeSpan {
  std::uint64_t thread = at::RecordFunction::currentThreadId();
  std::uint64_t first = at::sequence_number::peek();
  std::uint64_t end = first;

  void close() { end = at::sequence_number::peek(); }
  [[nodiscard]] bool contains(const torch::autograd::Node& node) const {
    return node.thread_id() == thread && first <= node.sequence_nr() && node.sequence_nr() < end;
  }
};

class Boundary {
  using Edge = torch::autograd::Edge;

 public:
  /// Finds the edges that leave the graph of the block's first run, and returns an empty tensor attached to each.
  variable_list find(const variable_list& outputs, const NodeSpan& first_run) {
    first_run_ = first_run;
    variable_list ends;
    std::vector<Edge> roots = edges_of(outputs);
    walk(roots, [&](const Edge& edge) {
      if (first_run.contains(*edge.function)) return true;
      if (places_.try_emplace(key_of(edge), ends.size()).second)
        torch::autograd::impl::set_gradient_edge(ends.emplace_back(at::empty({0})), edge);
      return false;
    });
    return ends;
  }

  /// The gradients that a later run sends along those edges. Its graph is cut there meanwhile, so nothing beyond
  /// runs: neither a hook, nor the history of one captured tensor that leads to another.
  [[nodiscard]] variable_list gradients(variable_list outputs, const variable_list& seeds, const NodeSpan& run) const {
    variable_list sinks(places_.size());
    std::vector<std::pair<Edge*, Edge>> cuts;
    std::vector<Edge> roots = edges_of(outputs);
    const auto mend = c10::make_scope_exit([&] {
      for (auto& [edge, original] : cuts) *edge = std::move(original);
    });
    walk(roots, [&](Edge& edge) {
      const auto place = places_.find(key_of(edge));
      if (place == places_.end()) {
        // The block may have cached a tensor in its first run, and may make leaves of its own.
        if (run.contains(*edge.function) || first_run_.contains(*edge.function)) return true;
        if (edge.function->next_edges().empty()) return false;
        refuse_other_tensors();
      }
      at::Tensor& sink = sinks[place->second];
      if (!sink.defined()) sink = leaf_like(edge);
      cuts.emplace_back(&edge, std::exchange(edge, torch::autograd::impl::gradient_edge(sink)));
      return false;
    });
    for (at::Tensor& output : outputs) {  // an output may itself come from outside
      const auto place = places_.find(key_of(torch::autograd::impl::gradient_edge(output)));
      if (place != places_.end()) output = sinks[place->second];
    }
    variable_list reached = sinks;
    std::erase_if(reached, [](const at::Tensor& sink) { return !sink.defined(); });
    if (reached.empty()) return sinks;
    const variable_list found =
        torch::autograd::grad(outputs, reached, seeds, /*retain_graph=*/true,
                              /*create_graph=*/c10::GradMode::is_enabled(), /*allow_unused=*/true);
    for (std::size_t next = 0; at::Tensor& each : sinks) {
      if (each.defined()) each = found[next++];
    }
    return sinks;
  }

 private:
  using Key = std::pair<const void*, std::uint32_t>;

  static Key key_of(const Edge& edge) { return {edge.function.get(), edge.input_nr}; }

  static std::vector<Edge> edges_of(const variable_list& tensors) {
    std::vector<Edge> edges;
    for (const at::Tensor& tensor : tensors) edges.push_back(torch::autograd::impl::gradient_edge(tensor));
    return edges;
  }

  /// A leaf that takes the same gradients as the edge, and has next to no memory.
  static at::Tensor leaf_like(const Edge& edge) {
    const auto& wanted = edge.function->input_metadata(edge.input_nr);
    return at::empty({}, wanted.options().layout(c10::kStrided))
        .expand_symint(wanted.shape_as_dim_vector())
        .variable_data()
        .requires_grad_();
  }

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
