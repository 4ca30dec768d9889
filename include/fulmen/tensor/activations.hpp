#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <tuple>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include <ATen/ThreadLocalState.h>
#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/nn/module.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/autocast.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/random.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {
namespace detail {

using torch::autograd::variable_list;

/// The tensors to which backward from `outputs` would add gradients.
inline variable_list leaves_behind(const variable_list& outputs) {
  std::vector<torch::autograd::Edge> pending;
  for (const at::Tensor& output : outputs) pending.push_back(torch::autograd::impl::gradient_edge(output));
  std::unordered_set<const void*> seen;
  variable_list leaves;
  for (std::size_t i = 0; i < pending.size(); ++i) {
    const auto* node = pending[i].function.get();
    if (node == nullptr || !seen.insert(node).second) continue;
    if (const auto* end = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) leaves.push_back(end->variable);
    pending.insert(pending.end(), node->next_edges().begin(), node->next_edges().end());
  }
  return leaves;
}

inline variable_list detached_leaves(at::TensorList tensors) {
  variable_list copies;
  for (const at::Tensor& tensor : tensors) copies.push_back(tensor.detach().requires_grad_(tensor.requires_grad()));
  return copies;
}

/// A block, and all that it takes to compute it again as it was computed first.
struct Recomputation : torch::CustomClassHolder {
  std::function<variable_list(const variable_list& inputs)> block;
  variable_list buffers;
  State first_buffers;          ///< Their values before the first run, which may have read and changed them.
  std::size_t input_count = 0;  ///< The saved tensors are these, and then the parameters.
  Devices devices;
  State random;
  at::ThreadLocalState modes;

  /// The gradients of the saved tensors.
  [[nodiscard]] variable_list differentiate(variable_list sources, const variable_list& seeds) const {
    if (c10::GradMode::is_enabled())
      misconfigured("[checkpoint_activations] has no second derivative. Call the block itself.");
    const variable_list inputs = detached_leaves(at::TensorList{sources}.slice(0, input_count));
    std::ranges::copy(inputs, sources.begin());
    // Or batch norm would count the batch twice.
    const auto put_back = c10::make_scope_exit([&, latest = deep_copy(buffers)] { set_buffers(latest); });
    set_buffers(first_buffers);
    variable_list roots;
    variable_list root_seeds;
    for (std::size_t i = 0; const at::Tensor& output : compute_again(inputs)) {
      if (const at::Tensor& seed = seeds.at(i++); seed.defined() && output.requires_grad()) {
        roots.push_back(output);
        root_seeds.push_back(seed);
      }
    }
    return gradients_of(sources, roots, root_seeds);
  }

 private:
  void set_buffers(const State& values) const {
    for (std::size_t i = 0; i < buffers.size(); ++i)
      buffers[i].variable_data().copy_(values.list()[i].as<at::Tensor>());
  }

  [[nodiscard]] variable_list compute_again(const variable_list& inputs) const {
    const RandomDetour detour{devices};
    set_random_state(devices, random);
    const at::ThreadLocalStateGuard as_at_first{modes};
    const auto cache_on = c10::make_scope_exit(
        [was_on = at::autocast::is_autocast_cache_enabled()] { at::autocast::set_autocast_cache_enabled(was_on); });
    at::autocast::set_autocast_cache_enabled(false);  // nobody would clear it
    return block(inputs);
  }

  static variable_list gradients_of(const variable_list& sources, const variable_list& roots,
                                    const variable_list& seeds) {
    variable_list wanted = sources;
    std::erase_if(wanted, [](const at::Tensor& source) { return !source.requires_grad(); });
    variable_list gradients(sources.size());
    if (roots.empty() || wanted.empty()) return gradients;
    // A tensor's hooks are to see its gradient once, in the outer pass.
    std::vector<std::vector<std::unique_ptr<torch::autograd::FunctionPreHook>>> hooks(wanted.size());
    const auto swap_hooks = [&] {
      for (std::size_t i = 0; i < wanted.size(); ++i) hooks[i].swap(torch::autograd::impl::hooks(wanted[i]));
    };
    swap_hooks();
    const auto swap_back = c10::make_scope_exit(swap_hooks);
    // The block may use a tensor whose history the outer pass has yet to walk, so nothing is freed on the way.
    const variable_list found =
        torch::autograd::grad(roots, wanted, seeds, /*retain_graph=*/true, false, /*allow_unused=*/true);
    for (std::size_t i = 0, next = 0; i < sources.size(); ++i) {
      if (sources[i].requires_grad()) gradients[i] = found[next++];
    }
    return gradients;
  }
};

/// Stands for a whole block in autograd's graph.
struct Recomputed : torch::autograd::Function<Recomputed> {
  struct Given {
    c10::intrusive_ptr<Recomputation> recomputation;
    variable_list outputs;
  };

  static variable_list forward(torch::autograd::AutogradContext* context, at::TensorList sources, const Given& given) {
    context->save_for_backward(sources.vec());
    context->saved_data["block"] = c10::IValue::make_capsule(given.recomputation);
    context->set_materialize_grads(false);
    variable_list outputs;
    variable_list constant;
    for (const at::Tensor& output : given.outputs) {
      outputs.push_back(output.detach());
      if (!output.requires_grad()) constant.push_back(outputs.back());
    }
    context->mark_non_differentiable(constant);
    return outputs;
  }

  static variable_list backward(torch::autograd::AutogradContext* context, const variable_list& seeds) {
    const auto recomputation =
        c10::static_intrusive_pointer_cast<Recomputation>(context->saved_data["block"].toCapsule());
    variable_list gradients = recomputation->differentiate(context->get_saved_variables(), seeds);
    gradients.emplace_back();  // for `given`
    return gradients;
  }
};

/// `Compiled` and `Captured` would have no graph to show. A hook makes them run the step eagerly.
inline void force_eager_step() {
  const at::Tensor hooked = at::zeros({}).requires_grad_();
  hooked.register_hook([](const at::Tensor& /*gradient*/) {});
  static_cast<void>(hooked.neg());
}

/// It computes with a graph, which shows the parameters that the block uses, and then lets go of that.
template <class Block, class... Args>
auto compute_and_forget(Block block, const variable_list& buffers, const std::tuple<Args...>& arguments) {
  if (!c10::GradMode::is_enabled()) return std::apply(block, arguments);
  force_eager_step();
  const variable_list given = tensors_of(arguments);
  const auto recomputation = c10::make_intrusive<Recomputation>();
  if (const auto stream = stream_of_this_thread()) recomputation->devices = {stream->device()};
  for (const at::Tensor& input : given) {
    if (std::ranges::count(recomputation->devices, input.device()) == 0)
      recomputation->devices.push_back(input.device());
  }
  recomputation->random = random_state(recomputation->devices);
  recomputation->buffers = buffers;
  recomputation->first_buffers = deep_copy(buffers);
  recomputation->input_count = given.size();

  const variable_list inputs = detached_leaves(given);
  const std::int64_t writes_before = count_writes(inputs);
  auto result = std::apply(block, with_tensors(arguments, inputs));
  if (count_writes(inputs) != writes_before)
    misconfigured("[checkpoint_activations] the block changes its input in place. Let it change a clone.");

  const auto shape = with_tensors(arguments, variable_list(given.size(), at::zeros({})));
  recomputation->block = [block, shape](const variable_list& own) mutable {
    return tensors_of(std::apply(block, with_tensors(shape, own)));
  };
  const variable_list outputs = tensors_of(result);
  variable_list sources = given;
  std::ranges::copy(tensors_except(leaves_behind(outputs), inputs), std::back_inserter(sources));
  if (outputs.empty()) return result;
  return with_tensors(std::move(result),
                      Recomputed::apply(at::TensorList{sources}, Recomputed::Given{recomputation, outputs}));
}

}  // namespace detail

/// Computes `block(arguments...)` without keeping what backward needs, and computes it again in backward, with the same
/// random numbers and autocast. `block` is a module, a holder or pointer to one, or a function that is kept until then.
template <class Block, class... Args>
auto checkpoint_activations(Block&& block, Args... arguments) {
  using Given = std::remove_cvref_t<Block>;
  if constexpr (std::derived_from<Given, torch::nn::Module>) {
    return checkpoint_activations(&block, std::move(arguments)...);
  } else if constexpr (requires { block->buffers(); }) {
    const auto forward = [own = Given{block}](const auto&... all) mutable { return own->forward(all...); };
    return detail::compute_and_forget(forward, detail::defined_only(block->buffers()),
                                      std::tuple<Args...>{std::move(arguments)...});
  } else {
    return detail::compute_and_forget(std::forward<Block>(block), {}, std::tuple<Args...>{std::move(arguments)...});
  }
}

}  // namespace fulmen
