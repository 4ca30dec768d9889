#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/ones_like.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/graph/trace/step.hpp>
#include <fulmen/graph/trace/tracer.hpp>

namespace fulmen::detail::graph {

/// Ends a section of a shadow run: it says what the graph hands out, and traces backward. The tracer must be listening.
class ShadowEnding {
 public:
  /// `tensors` are by handle.
  ShadowEnding(Tracer& tracer, std::span<const Input> inputs, std::span<const at::Tensor> tensors)
      : tracer_{tracer}, graph_{tracer.buffers.graph}, inputs_{inputs}, tensors_{tensors} {}

  Graph graph_of(const Ending& ending) {
    for (const std::size_t handle : ending.outputs) graph_.outputs.push_back(tracer_.read(tensors_[handle]));
    std::vector<View> held;
    held.reserve(ending.held.size());
    for (const std::size_t handle : ending.held) held.push_back(tracer_.read(tensors_[handle]));
    for (const std::size_t handle : ending.leaves) set_flag(tensors_[handle], true);
    if (ending.has_loss) differentiate(ending);
    if (held.empty()) return std::move(graph_);
    Graph graph = graph_;  // what follows only asks autograd, and its kernels do not count
    tracer_.phase = Phase::backward;
    tracer_.begin_call(none);
    settle_held(ending, held, graph);
    return graph;
  }

 private:
  /// A tensor that the code holds on to becomes real, if it can stand by itself. Otherwise it stays a placeholder, and
  /// the next section computes it again.
  void settle_held(const Ending& ending, std::span<const View> held, Graph& graph) const {
    std::unordered_map<std::size_t, std::size_t> sharers;
    for (const View& view : held) ++sharers[view.value];
    for (std::size_t i = 0; i < held.size(); ++i) {
      const at::Tensor& tensor = tensors_[ending.held[i]];
      const View& view = held[i];
      const auto leads_to_leaf = [&](std::size_t leaf) { return leads_to(tensor, tensors_[leaf]); };
      if (graph.values[view.value].role == Value::Role::input)
        refuse("the step keeps a view of a parameter, a buffer or the batch");
      if (sharers[view.value] == 1 && (!tensor.grad_fn() || (ending.has_loss && is_used_up(tensor)))) {
        graph.settled.push_back(ending.held[i]);
        graph.outputs.push_back({view.value, view.type, {graph.values[view.value].bytes / view.item_bytes()}, {1}});
      } else if (ending.is_last) {
        refuse("the step keeps several tensors that share their memory");
      } else if (!std::ranges::all_of(inputs_, &at::Tensor::is_cpu, &Input::tensor)) {
        refuse("the step keeps a tensor on a device, with its history, across backward or an update");
      } else if (std::ranges::any_of(ending.leaves, leads_to_leaf)) {
        refuse("the step keeps a history that begins at a tensor on which it has set requires_grad");
      }
    }
  }

  /// Whether backward has freed the tensor's history, so that differentiating it would throw.
  static bool is_used_up(const at::Tensor& tensor) try {
    tensor.backward(at::ones_like(tensor), /*retain_graph=*/true);
    return false;
  } catch (const c10::Error& error) {
    if (error.msg().find("second time") == std::string::npos) throw;
    return true;
  } catch (const MisconfigurationError&) {  // from a custom function
    return true;
  }

  static bool leads_to(const at::Tensor& tensor, const at::Tensor& leaf) {
    return tensor.requires_grad() &&
           torch::autograd::grad({tensor}, {leaf}, {at::ones_like(tensor)}, true, false, true)[0].defined();
  }

  at::Tensor seed_for(const at::Tensor& loss) {
    const c10::impl::ExcludeDispatchKeyGuard unheard{kernel_key};
    at::Tensor seed = at::ones(View::of(loss).sizes.values(), loss.options());
    tracer_.buffers.add(seed, {.role = Value::Role::seed, .bytes = static_cast<Index>(seed.nbytes())});
    return seed;
  }

  /// Traces backward, and notes the gradient of each input and leaf that gets one.
  void differentiate(const Ending& ending) {
    const at::Tensor& loss = tensors_[ending.outputs.front()];
    std::vector<Gradient> owners;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].requires_grad) owners.push_back({inputs_[i].handle, {}, i});
    }
    for (const std::size_t handle : ending.leaves) owners.push_back({handle, {}});
    std::vector<at::Tensor> leaves;
    leaves.reserve(owners.size());
    for (const Gradient& owner : owners) set_flag(leaves.emplace_back(tensors_[owner.handle]), true);
    if (leaves.empty()) refuse("the loss depends on no parameter");
    tracer_.phase = Phase::backward;
    tracer_.begin_call(none);
    const std::size_t first_of_backward = graph_.values.size();
    std::vector<at::Tensor> gradients =
        torch::autograd::grad({loss}, leaves, {seed_for(loss)}, ending.keeps_graph, false, true);

    std::unordered_set<std::size_t> handed_out;
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      const at::Tensor gradient = std::move(gradients[i]);
      if (!gradient.defined()) continue;
      if (!is_strided(gradient)) refuse("a gradient is sparse");
      View view = tracer_.read(gradient);
      std::size_t memory = view.value;
      while (graph_.values[memory].previous != none) memory = graph_.values[memory].previous;
      // A gradient is handed out with its memory, in its parameter's layout.
      if (memory < first_of_backward || graph_.values[memory].role != Value::Role::computed || !is_plain(gradient) ||
          !graph_.is_whole(view) || !view.has_strides(SymbolicTensor::layout_of(leaves[i]).strides) ||
          handed_out.contains(view.value)) {
        view = tracer_.read(at::empty_like(leaves[i]).copy_(gradient));
      }
      handed_out.insert(view.value);
      graph_.gradients.emplace_back(owners[i]).view = view;
    }
  }

  Tracer& tracer_;
  Graph& graph_;
  std::span<const Input> inputs_;
  std::span<const at::Tensor> tensors_;
};

}  // namespace fulmen::detail::graph
