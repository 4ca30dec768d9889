#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include <ATen/ThreadLocalState.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/activations.hpp>
#include <fulmen/tensor/autocast.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/random.hpp>
#include <fulmen/tensor/recompute/boundary.hpp>
#include <fulmen/tensor/recompute/captures.hpp>

namespace fulmen::detail {

namespace {

/// A cached cast would belong to one run of a block and not to the other.
[[nodiscard]] auto without_autocast_cache() {
  const bool was_on = at::autocast::is_autocast_cache_enabled();
  at::autocast::set_autocast_cache_enabled(false);
  return c10::make_scope_exit([was_on] { at::autocast::set_autocast_cache_enabled(was_on); });
}

/// A block, and all that it takes to compute it again as it was computed first.
struct Recomputation : torch::CustomClassHolder {
  TensorFunction block;
  Boundary boundary;
  Captures captures;
  std::size_t input_count = 0;  ///< The saved tensors are these, and then what else the block reads.
  Devices devices;
  State random;
  at::ThreadLocalState modes;

  /// The gradients at the boundary.
  [[nodiscard]] variable_list differentiate(variable_list saved, const variable_list& seeds) const {
    saved.resize(input_count);
    // Or batch norm would count the batch twice.
    const auto put_back = c10::make_scope_exit([latest = captures.before().retaken()] { latest.restore(); });
    captures.before().restore();
    variable_list roots;
    variable_list root_seeds;
    Captures again;
    NodeSpan run;
    for (std::size_t i = 0; const at::Tensor& output : compute_again(saved, again)) {
      if (const at::Tensor& seed = seeds.at(i++); seed.defined() && output.requires_grad()) {
        roots.push_back(output);
        root_seeds.push_back(seed);
      }
    }
    run.close();
    variable_list gradients = boundary.gradients(std::exchange(roots, {}), root_seeds, run);
    // Only now that the graph is gone has a temporary from `from_blob` shown itself to be one.
    if (!again.is_within(captures)) refuse_other_tensors();
    return gradients;
  }

 private:
  [[nodiscard]] variable_list compute_again(const variable_list& inputs, Captures& again) const {
    const RandomDetour detour{devices};
    set_random_state(devices, random);
    const at::ThreadLocalStateGuard as_at_first{modes};
    const auto uncached = without_autocast_cache();
    return again.watch([&] { return block(inputs); });
  }
};

/// Stands for a whole block in autograd's graph.
struct Recomputed : torch::autograd::Function<Recomputed> {
  struct Given {
    c10::intrusive_ptr<Recomputation> recomputation;
    variable_list saved;  ///< Autograd refuses backward once one of them has changed.
    variable_list outputs;
  };

  static variable_list forward(torch::autograd::AutogradContext* context, at::TensorList /*boundary*/,
                               const Given& given) {
    context->save_for_backward(given.saved);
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
void force_eager_step() {
  const at::Tensor hooked = at::zeros({}).requires_grad_();
  hooked.register_hook([](const at::Tensor& /*gradient*/) {});
  static_cast<void>(hooked.neg());
}

/// The generators' states. cuDNN's RNNs keep a dropout state of their own, which they draw anew from a device's
/// generator whenever that has been set. So it is set before the first run, as it will be before the second.
State repeatable_random_state(const Devices& devices) {
  for_each_generator(
      devices, [](const auto& /*name*/, at::Generator& generator) { generator.set_state(generator.get_state()); });
  return random_state(devices);
}

}  // namespace

// The first run builds a graph, which shows where the block's gradients go. That graph is then dropped.
variable_list checkpoint_graph(const variable_list& inputs, const variable_list& buffers,
                               c10::function_ref<variable_list()> compute,
                               c10::function_ref<TensorFunction()> keep_block) {
  force_eager_step();
  const auto recomputation = c10::make_intrusive<Recomputation>();
  if (const auto stream = stream_of_this_thread()) recomputation->devices = {stream->device()};
  for (const at::Tensor& input : inputs) {
    if (std::ranges::count(recomputation->devices, input.device()) == 0)
      recomputation->devices.push_back(input.device());
  }
  recomputation->random = repeatable_random_state(recomputation->devices);
  recomputation->input_count = inputs.size();
  Captures& captures = recomputation->captures;
  for (const at::Tensor& buffer : buffers) captures.use(buffer, /*changes=*/true);  // others may, before backward

  const auto uncached = without_autocast_cache();
  const std::int64_t writes_before = count_writes(inputs);
  NodeSpan run;
  variable_list outputs = captures.watch(compute);
  if (count_writes(inputs) != writes_before || captures.changes_history()) {
    misconfigured(
        "[checkpoint_activations] the block changes its input, or a computed tensor that it captures, in place. Let it "
        "change a clone.");
  }
  run.close();
  const variable_list boundary = recomputation->boundary.find(outputs, run);
  if (boundary.empty()) return outputs;

  recomputation->block = keep_block();
  variable_list saved = inputs;
  std::ranges::copy(captures.only_read(), std::back_inserter(saved));
  return Recomputed::apply(at::TensorList{boundary}, Recomputed::Given{recomputation, saved, outputs});
}

}  // namespace fulmen::detail
