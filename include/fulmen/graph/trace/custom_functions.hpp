#pragma once

// Follows `torch::autograd::Function`s. Their forward is ordinary calls. That one has ended shows when a placeholder
// turns up with its node as `grad_fn`.

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <fulmen/graph/trace/matcher.hpp>

namespace fulmen::detail::graph {

/// The step's tensor behind each edge, or an undefined one.
inline std::vector<at::Tensor> tensors_behind(const torch::autograd::edge_list& edges, const PendingStep& step) {
  using torch::autograd::AccumulateGrad;
  std::vector<at::Tensor> tensors(edges.size());
  for (std::size_t i = 0; i < edges.size(); ++i) {
    const torch::autograd::Node* const node = edges[i].function.get();
    if (node == nullptr) continue;
    if (typeid(*node) == typeid(AccumulateGrad)) {
      tensors[i] = static_cast<const AccumulateGrad*>(node)->variable;
    } else if (const PendingHistory* history = PendingHistory::of(node)) {
      const Placeholder* const own =
          history->handle < step.placeholders.size() ? step.placeholders[history->handle] : nullptr;
      if (own != nullptr && own->stands_behind(edges[i].function)) tensors[i] = step.tensors[history->handle];
    } else if (const auto function = std::ranges::find(step.functions.rbegin(), step.functions.rend(),
                                                       edges[i].function, &PendingStep::Function::node);
               function != step.functions.rend() && function->outputs[edges[i].input_nr] != none) {
      tensors[i] = step.tensors[function->outputs[edges[i].input_nr]];
    }
  }
  return tensors;
}

/// Adds the function that has returned this placeholder to the path. All its outputs get an ordinary history.
inline void follow_function(const Placeholder& output, PendingStep& step, Matcher& matcher) {
  const AutogradNode node = output.custom_history().function;
  PendingStep::Function function{node, std::vector(node->num_inputs(), none)};
  std::vector<at::Tensor> outputs(node->num_inputs());
  for (std::size_t handle = step.placeholders.size(), missing = outputs.size(); missing > 0 && handle-- > 0;) {
    const Placeholder* const each = step.placeholders[handle];
    if (each == nullptr || each->custom_history().function != node) continue;
    if (each->has_edges()) Matcher::require_unmarked(*each, /*may_have_edges=*/false);
    outputs[each->custom_history().input_nr] = step.tensors[function.outputs[each->custom_history().input_nr] = handle];
    --missing;
  }
  const std::vector<at::Tensor> inputs = tensors_behind(node->next_edges(), step);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (node->next_edges()[i].is_valid() && !inputs[i].defined())
      refuse("the step uses a tensor whose history began outside it");
  }
  c10::Stack stack{inputs, outputs};
  matcher.follow_other(Call::Kind::function, stack);
  for (const std::size_t handle : function.outputs) {
    if (handle != none) step.placeholders[handle]->drop_custom_history();
  }
  // Its edges must stay valid, since its backward may ask which gradients are needed.
  static const AutogradNode nowhere = make_autograd_node<PendingHistory>();
  for (torch::autograd::Edge& edge : node->next_edges())
    edge = edge.is_valid() ? torch::autograd::Edge{nowhere, 0} : edge;
  step.functions.push_back(std::move(function));
}

/// By handle, whether the loss's gradient may reach a tensor.
inline std::vector<bool> reached_from(std::size_t loss, const PendingStep& step) {
  std::vector<bool> reached(step.tensors.size());
  reached[loss] = true;
  const auto is_reached = [&](std::size_t handle) { return handle != none && reached[handle]; };
  for (std::size_t index = step.path.size(); index-- > 0;) {
    const Call& call = *step.path[index];
    const bool is_function = call.kind == Call::Kind::function;
    bool passes_on = is_function ? std::ranges::any_of(call.arguments[1].tensors, is_reached)
                                 : call.traits != nullptr && call.state.gradients && call.traits->written.any();
    for (const Argument& result : call.results) {
      const bool makes_history = call.state.gradients && (call.traits == nullptr || !call.traits->detaches);
      passes_on = passes_on || (makes_history && std::ranges::any_of(result.tensors, is_reached));
    }
    for (std::size_t i = 0; passes_on && i < (is_function ? 1 : call.arguments.size()); ++i) {
      for (const std::size_t handle : call.arguments[i].tensors) {
        if (handle != none) reached[handle] = true;
      }
    }
  }
  return reached;
}

/// Autograd would not run such a function's backward, or would give it no gradient for that output.
inline void require_all_outputs_used(std::size_t loss, const PendingStep& step) {
  const std::vector<bool> reached = reached_from(loss, step);
  for (const PendingStep::Function& function : step.functions) {
    const auto is_unused = [&](std::size_t handle) { return handle != none && !reached[handle]; };
    if (function.node && std::ranges::any_of(function.outputs, is_unused))
      refuse("the loss does not depend on every output of a custom autograd function");
  }
}

/// Runs the backward of each function on placeholders, the last first. The calls must be heard. If this throws, the
/// functions' own nodes are still there to run eagerly.
inline void follow_backwards(PendingStep& step, Matcher& matcher) {
  const c10::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
  const std::size_t first = step.tensors.size();
  for (std::size_t i = step.functions.size(); i-- > 0;) {
    if (!step.functions[i].node) continue;
    c10::Stack stack{static_cast<std::int64_t>(i)};
    matcher.follow_other(Call::Kind::backward_start, stack);
    stack = {(*step.functions[i].node)(stack[0].toTensorVector())};
    matcher.follow_other(Call::Kind::backward_end, stack);
  }
  for (std::size_t handle = first; handle < step.placeholders.size(); ++handle) {
    if (step.placeholders[handle] != nullptr)
      step.placeholders[handle]->drop_custom_history();  // that of a saved output
  }
  for (PendingStep::Function& function : step.functions) function.node = {};
}

}  // namespace fulmen::detail::graph
