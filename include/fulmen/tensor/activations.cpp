#include <fulmen/tensor/activations.hpp>

namespace fulmen::detail {

variable_list Recomputation::differentiate(variable_list saved, const variable_list& seeds) const {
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

variable_list Recomputation::compute_again(const variable_list& inputs, Captures& again) const {
  const RandomDetour detour{devices};
  set_random_state(devices, random);
  const at::ThreadLocalStateGuard as_at_first{modes};
  const auto uncached = without_autocast_cache();
  return again.watch([&] { return block(inputs); });
}

variable_list Recomputed::forward(torch::autograd::AutogradContext* context, at::TensorList /*boundary*/,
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

variable_list Recomputed::backward(torch::autograd::AutogradContext* context, const variable_list& seeds) {
  const auto recomputation =
      c10::static_intrusive_pointer_cast<Recomputation>(context->saved_data["block"].toCapsule());
  variable_list gradients = recomputation->differentiate(context->get_saved_variables(), seeds);
  gradients.emplace_back();  // for `given`
  return gradients;
}

void force_eager_step() {
  const at::Tensor hooked = at::zeros({}).requires_grad_();
  hooked.register_hook([](const at::Tensor& /*gradient*/) {});
  static_cast<void>(hooked.neg());
}

State repeatable_random_state(const Devices& devices) {
  for_each_generator(
      devices, [](const auto& /*name*/, at::Generator& generator) { generator.set_state(generator.get_state()); });
  return random_state(devices);
}

}  // namespace fulmen::detail
