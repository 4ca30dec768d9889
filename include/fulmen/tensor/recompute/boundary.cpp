#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/recompute/boundary.hpp>

namespace fulmen::detail {

void refuse_other_tensors() {
  misconfigured(
      "[checkpoint_activations] in backward the block uses another tensor than at first. Pass a variable that changes "
      "as an argument, or capture it by value, and compute on the calling thread.");
}

void NodeSpan::close() { end = at::sequence_number::peek(); }

variable_list Boundary::find(const variable_list& outputs, const NodeSpan& first_run) {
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

variable_list Boundary::gradients(variable_list outputs, const variable_list& seeds, const NodeSpan& run) const {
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

std::vector<Boundary::Edge> Boundary::edges_of(const variable_list& tensors) {
  std::vector<Edge> edges;
  for (const at::Tensor& tensor : tensors) edges.push_back(torch::autograd::impl::gradient_edge(tensor));
  return edges;
}

at::Tensor Boundary::leaf_like(const Edge& edge) {
  const auto& wanted = edge.function->input_metadata(edge.input_nr);
  return at::empty({}, wanted.options().layout(c10::kStrided))
      .expand_symint(wanted.shape_as_dim_vector())
      .variable_data()
      .requires_grad_();
}

}  // namespace fulmen::detail
