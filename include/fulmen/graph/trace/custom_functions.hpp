#pragma once

// Follows each `torch::autograd::Function`. Its forward is made of ordinary calls, and LibTorch does not report its
// end. That shows only when a placeholder turns up whose `grad_fn` is the function's node.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <fulmen/base/holders.hpp>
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

/// Refuses a function with an output that the loss does not use. Autograd would skip its backward, or give it no
/// gradient for that output, and a followed backward gets all of them.
inline void require_all_outputs_used(std::size_t loss, const PendingStep& step) {
  const std::vector<bool> reached = reached_from(loss, step);
  for (const PendingStep::Function& function : step.functions) {
    const auto is_unused = [&](std::size_t handle) { return handle != none && !reached[handle]; };
    if (function.node && std::ranges::any_of(function.outputs, is_unused))
      refuse("the loss does not depend on every output of a custom autograd function");
  }
}

/// Runs the backward of each function on placeholders, the last first. The recorder must be listening. If this throws,
/// the functions' own nodes are still there to run eagerly.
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

/// Decides when the functions above are called in a step, and remembers if following has failed.
class CustomFunctions {
 public:
  CustomFunctions(PendingStep& step, Matcher& matcher, const std::shared_ptr<CallListener>& listener, bool is_enabled)
      : step_{step}, matcher_{matcher}, listener_{listener}, is_enabled_{is_enabled} {}

  void follow_those_behind(std::span<const c10::IValue> arguments) {
    for_each_tensor_in(arguments,
                       [&](const at::Tensor& tensor) { follow_behind(matcher_.placeholder_behind(tensor)); });
  }

  /// If a function that is not yet on the path has returned this placeholder, adds it.
  void follow_behind(Placeholder* placeholder) {
    if (placeholder == nullptr || !placeholder->has_custom_history()) return;
    if (step_.first_of_backward > 0)
      return placeholder->drop_custom_history();  // NOLINT(*-void-value): that of a saved output
    if (!is_enabled_) refuse("{}", why_disabled_);
    follow_function(*placeholder, step_, matcher_);
  }

  /// Follows the remaining functions, and then all backwards if there is a `loss`, which is a handle or `none`. Returns
  /// the first handle that a backward has made, or `none`.
  std::size_t end(std::size_t loss) {
    for (Placeholder* placeholder : step_.placeholders) {
      if (placeholder != nullptr && placeholder->has_custom_history()) return end_from(placeholder->handle(), loss);
    }
    return step_.functions.empty() ? none : end_from(step_.placeholders.size(), loss);
  }

  /// Refuses this function and all later ones. Otherwise its backward would run twice in each step that tries.
  [[noreturn]] void stop_following(std::string_view reason) {
    is_enabled_ = false;
    why_disabled_ = fmt::format("the backward of a custom autograd function cannot be followed, since {}", reason);
    refuse("{}", why_disabled_);
  }

 private:
  [[gnu::noinline]] std::size_t end_from(std::size_t first, std::size_t loss) {
    CatchingCalls::Chain chain;
    const CatchingCalls listening{listener_, chain};
    for (std::size_t handle = first; handle < step_.placeholders.size(); ++handle)
      follow_behind(step_.placeholders[handle]);
    if (loss == none) return none;
    require_all_outputs_used(loss, step_);
    try {
      const ScopedValue strict{step_.state, RecorderState::strict};
      const ScopedValue in_backward{step_.first_of_backward, step_.tensors.size()};
      follow_backwards(step_, matcher_);
      return step_.first_of_backward;
    } catch (const Unrecordable& error) {
      if (std::string_view{error.what()} == no_room) throw;
      stop_following(error.what());
    }
  }

  PendingStep& step_;
  Matcher& matcher_;
  const std::shared_ptr<CallListener>& listener_;
  bool is_enabled_;
  std::string why_disabled_ = "the step uses a custom autograd function";
};

}  // namespace fulmen::detail::graph
