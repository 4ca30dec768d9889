#include <algorithm>

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/randn_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/host/runtime.hpp>
#include <fulmen/policies/ipu/host/unemulated.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/finite.hpp>

namespace fulmen::detail::ipu {

HostExecutable::HostExecutable(const Blueprint& blueprint)
    : blueprint_{blueprint},
      layout_{blueprint.options},
      buffers_{blueprint.buffers, blueprint.options},
      synthetic_(blueprint.options.to_dict().value("syntheticDataMode", Json(0))),
      scales_loss_{blueprint.half && blueprint.options.training.automatic_loss_scaling()},
      checks_values_{blueprint.options.precision.floating_point_exceptions()} {
  if (blueprint.training) check_one_process(blueprint.options);
}

Tensors HostExecutable::copy(const Tensors& inputs) {
  return map_tensors(inputs, [](const at::Tensor& input) { return input.clone(); });
}

std::vector<Tensors> HostExecutable::read(const Call& call, std::int64_t step) const {
  std::vector<Tensors> groups;
  for (std::int64_t slot = step * layout_.groups; slot < (step + 1) * layout_.groups; ++slot) {
    groups.push_back(map_tensors(call.inputs, [&](const at::Tensor& input) {
      const std::int64_t rows = input.dim() > 0 ? input.size(0) / layout_.slots() : 0;
      at::Tensor part = input.dim() > 0 ? input.narrow(0, slot * rows, rows) : input;
      if (synthetic_ != 1 && synthetic_ != 2) return part;
      // Noise is no valid label or index, so whole numbers become 0.
      return synthetic_ == 2 && part.is_floating_point() ? at::randn_like(part) : at::zeros_like(part);
    }));
  }
  return groups;
}

void HostExecutable::finish_micro_batch(const Tensors& results, const Call& call) const {
  check_finite(results, "an output");
  if (!blueprint_.training) return;
  if (results.empty() || results[0].numel() != 1) {
    misconfigured(
        "[ipu] training_step must return a loss with one element for every micro-batch: a device cannot skip one.");
  }
  (call.loss_scale == 1 ? results[0] : results[0] * call.loss_scale).backward();
}

bool HostExecutable::reduce(const Tensors& gradients, Call& call) const {
  double divisor = call.loss_scale;
  if (scales_loss_) {
    call.loss_scale = next_loss_scale(call.loss_scale, gradients);
    // An IPU would saturate; here infinity would ruin the weights.
    if (!std::ranges::all_of(stored_values(gradients), is_finite)) return false;
  }
  check_finite(gradients, "a gradient");
  const Options& options = blueprint_.options;
  if (options.training.accumulation_and_replication_reduction_type() == ReductionType::mean) {
    divisor *= static_cast<double>(layout_.accumulation * layout_.replicas);
  }
  const at::NoGradGuard no_grad;
  for (const at::Tensor& gradient : gradients) gradient.div_(divisor);
  return true;
}

void HostExecutable::check_finite(const Tensors& tensors, std::string_view what) const {
  if (!checks_values_ || std::ranges::all_of(stored_values(tensors), is_finite)) return;
  throw FloatingPointError{fmt::format("[ipu] floating-point exception: {} is infinite or not a number.", what)};
}

}  // namespace fulmen::detail::ipu
