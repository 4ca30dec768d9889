#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones_like.h>

#include <fulmen/graph/record/step.hpp>
#include <fulmen/graph/record/tracer.hpp>

namespace fulmen::detail::graph {

/// Runs a step's calls eagerly on the side, to learn what they return and which kernels they come down to. It has
/// tensors of its own, so it leaves no mark on the step's.
class Rehearsal {
 public:
  Rehearsal(TraitsTable& traits, const Inputs& inputs, std::vector<at::Tensor>& drawn)
      : traits_{traits}, inputs_{inputs}, tracer_{traits, drawn} {}

  /// Runs a call that has been made before.
  void repeat(const Call& call, std::size_t index, std::span<const StepNumber> numbers) {
    for_each_made(call, run(call, index, numbers),
                  [&](std::size_t handle, const at::Tensor& tensor) { add(handle, tensor); });
  }

  /// Runs a new call, and fills in what it does.
  void learn(Call& call, std::size_t index, std::span<const StepNumber> numbers) {
    const c10::Stack results = run(call, index, numbers);
    if (call.op && traits_[*call.op].written.any()) note_changes(call);
    call.results = describe(results, [&](const at::Tensor& tensor) {
      const auto known = std::ranges::find_if(tensors_, [&](const at::Tensor& own) { return own.is_same(tensor); });
      if (known != tensors_.end()) return static_cast<std::size_t>(known - tensors_.begin());
      const std::size_t handle = call.first_made + call.made.size();
      add(handle, tensor);
      call.made.push_back({*appearances_[handle]});
      return handle;
    });
    call.draws = std::move(tracer_.draws);
    call.written = std::move(tracer_.written);
    for (const std::size_t input : call.written) require_writable(inputs_.all()[input]);
  }

  /// Runs backward if there is a loss, and returns the whole piece.
  Graph finish(const Ending& ending) && {
    Graph& graph = tracer_.graph;
    for (const std::size_t handle : ending.outputs) graph.outputs.push_back(tracer_.read(tensors_[handle]));
    for (const std::size_t input : inputs_.written()) {
      const std::size_t handle = inputs_.all()[input].handle;
      graph.changes.push_back({handle, tracer_.read(tensors_[handle]), input});
    }
    for (const std::size_t handle : ending.leaves) set_flag(tensors_[handle], true);
    if (ending.has_loss) differentiate(ending);
    settle_held(ending);
    require_modest_changes(graph);
    return std::move(graph);
  }

 private:
  c10::Stack run(const Call& call, std::size_t index, std::span<const StepNumber> numbers) {
    const InMode as_called{mode_for(call)};
    const CatchingKernels listening{tracer_};
    // With class weights and label smoothing it selects the labels that count, and only sums their weights.
    tracer_.begin_call(index, /*may_be_uneven=*/call.is("cross_entropy_loss"));
    for (const Input& input : inputs_.all().subspan(tracer_.graph.inputs.size())) {
      if (input.handle >= call.first_made) break;  // so that each trace of a path numbers its values alike
      tensors_.resize(std::max(tensors_.size(), input.handle + 1));
      tensors_[input.handle] = tracer_.input(input.layout(), input.data(), input.tensor.device());
    }
    c10::Stack stack = arguments_for(call, index, numbers, tensors_);
    if (call.is("equal")) {
      foresee_equal(stack);
    } else if (call.is("one_hot") ||  // these two read values between their kernels
               (call.is("max_pool1d") && !(call.mode.gradients && stack[0].toTensor().requires_grad()))) {
      tracer_.run_whole(*call.op, stack);
    } else {
      perform(call, stack);
    }
    return stack;
  }

  /// A replay will say that a tensor equals itself and no other. See `are_questions_of_attention`.
  static void foresee_equal(c10::Stack& stack) {
    const c10::impl::ExcludeDispatchKeyGuard unheard{kernel_key};
    const bool same = stack[0].toTensor().is_same(stack[1].toTensor());
    if (stack[0].toTensor().equal(stack[1].toTensor()) != same)
      refuse("aten::equal hands a tensor's value to the host");
    stack = {same};
  }

  void add(std::size_t handle, const at::Tensor& tensor) {
    tensors_.resize(std::max(tensors_.size(), handle + 1));
    appearances_.resize(tensors_.size());
    tensors_[handle] = tensor;
    appearances_[handle] = Appearance::of(tensor);
  }

  void note_changes(Call& call) {
    for (const Input& input : inputs_.all()) {
      const at::Tensor& own = tensors_[input.handle];
      if (own.grad_fn() || View::of(own, none) != input.layout() || call.is("detach_")) {
        refuse("{} changes the shape or the history of a tensor that the step has not computed", name_of(*call.op));
      }
    }
    for (std::size_t handle = 0; handle < appearances_.size(); ++handle) {
      // An earlier call's change was not noted if that call was only repeated, but noting it again does no harm.
      if (!appearances_[handle] || *appearances_[handle] == Appearance::of(tensors_[handle])) continue;
      call.changes.emplace_back(handle, Appearance::of(tensors_[handle]));
      appearances_[handle] = call.changes.back().second;
    }
  }

  void require_writable(const Input& input) const {
    if (input.borrowed) refuse("the step writes what it has computed to memory that from_blob wraps");
    for (const Input& other : inputs_.open()) {
      if (&other != &input && other.requires_grad && other.extent.overlaps(input.extent)) {
        refuse("the step changes a parameter that it has used, through another tensor");
      }
    }
  }

  /// A replay copies all of a tensor that it changes, twice, however little of it the step writes.
  static void require_modest_changes(const Graph& graph) {
    Index changed = 0;
    for (const Effect& change : graph.changes) changed += graph.values[change.view.value].bytes;
    Index computed = -changed;
    for (const Value& value : graph.values)
      computed += value.role == Value::Role::computed && value.previous == none ? value.bytes : 0;
    if (changed > std::max(computed, 8 * Inputs::largest_copy))
      refuse("the step writes to a buffer that is larger than all that it computes");
  }

  /// A tensor that the code holds on to becomes real, if it can stand by itself. Otherwise it stays a placeholder, and
  /// the next piece computes it again.
  void settle_held(const Ending& ending) {
    Graph& graph = tracer_.graph;
    for (const std::size_t handle : ending.held) {
      const at::Tensor& tensor = tensors_[handle];
      const auto shares_memory = [&](std::size_t other) {
        return other != handle && tensors_[other].is_alias_of(tensor);
      };
      if (std::ranges::any_of(inputs_.all(), shares_memory, &Input::handle)) {
        refuse("the step keeps a view of a parameter, a buffer or the batch");
      }
      if (std::ranges::none_of(ending.held, shares_memory) &&
          (!tensor.grad_fn() || (ending.has_loss && is_used_up(tensor)))) {
        const View view = tracer_.read(tensor);
        graph.settled.push_back(handle);
        graph.outputs.push_back({view.value, view.type, {graph.values[view.value].bytes / view.item_bytes()}, {1}});
      } else if (ending.is_last) {
        refuse("the step keeps several tensors that share their memory");
      } else if (!std::ranges::all_of(inputs_.all(), &at::Tensor::is_cpu, &Input::tensor)) {
        refuse("the step keeps a tensor on a device, with its history, across backward or an update");
      } else if (std::ranges::any_of(ending.leaves,
                                     [&](std::size_t leaf) { return leads_to(tensor, tensors_[leaf]); })) {
        refuse("the step keeps a history that begins at a tensor on which it has set requires_grad");
      }
    }
  }

  /// Whether differentiating it would throw.
  static bool is_used_up(const at::Tensor& tensor) try {
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    tensor.backward(at::ones_like(tensor), /*retain_graph=*/true);
    return false;
  } catch (const c10::Error&) {
    return true;
  }

  static bool leads_to(const at::Tensor& tensor, const at::Tensor& leaf) {
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    return tensor.requires_grad() &&
           torch::autograd::grad({tensor}, {leaf}, {at::ones_like(tensor)}, true, false, true)[0].defined();
  }

  void differentiate(const Ending& ending) {
    Graph& graph = tracer_.graph;
    const at::Tensor& loss = tensors_[ending.outputs.front()];
    std::vector<Effect> owners;
    for (std::size_t i = 0; i < inputs_.all().size(); ++i) {
      if (inputs_.all()[i].requires_grad) owners.push_back({inputs_.all()[i].handle, {}, i});
    }
    for (const std::size_t handle : ending.leaves) owners.push_back({handle, {}});
    std::vector<at::Tensor> leaves;
    leaves.reserve(owners.size());
    for (const Effect& owner : owners) set_flag(leaves.emplace_back(tensors_[owner.handle]), true);
    if (leaves.empty()) refuse("the loss depends on no parameter");
    const at::Tensor seed = loss.new_ones(loss.sizes());
    graph.seed = tracer_.given(seed);
    const std::size_t first_of_backward = graph.values.size();
    tracer_.phase = Phase::backward;
    tracer_.begin_call(none);
    const CatchingKernels listening{tracer_};
    std::vector<at::Tensor> gradients = torch::autograd::grad({loss}, leaves, {seed}, ending.keeps_graph, false, true);

    for (std::size_t i = 0; i < leaves.size(); ++i) {
      const at::Tensor gradient = std::move(gradients[i]);
      if (!gradient.defined()) continue;
      if (!is_plain(gradient)) refuse("a gradient is sparse");
      View view = tracer_.read(gradient);
      const auto shares_it = [&](const Effect& other) { return other.view.value == view.value; };
      // A gradient is handed out with its memory, in its parameter's layout.
      if (graph.memory_of(view.value) < first_of_backward || graph.values[view.value].role != Value::Role::computed ||
          !graph.is_whole(view) || !view.has_strides(leaves[i].strides()) ||
          std::ranges::any_of(graph.gradients, shares_it)) {
        view = tracer_.read(at::empty_like(leaves[i]).copy_(gradient));
      }
      graph.gradients.emplace_back(owners[i]).view = view;
    }
  }

  TraitsTable& traits_;
  const Inputs& inputs_;
  Tracer tracer_;
  std::vector<at::Tensor> tensors_;                     // by handle
  std::vector<std::optional<Appearance>> appearances_;  // of those that calls have made
};

/// Whether each `equal` on a path is one of the two with which LibTorch's `MultiheadAttention` chooses among ways to
/// compute the same projections. Only there can a foreseen answer do no harm.
inline bool are_questions_of_attention(const Path& path) {
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (!path[i]->is("equal")) continue;
    if (i + 2 >= path.size() || !path[i + 1]->is("equal") || !(path[i + 2]->is("t") || path[i + 2]->is("slice")) ||
        path[i]->arguments[1].tensors != path[i + 1]->arguments[0].tensors) {
      return false;
    }
    ++i;
  }
  return true;
}

}  // namespace fulmen::detail::graph
