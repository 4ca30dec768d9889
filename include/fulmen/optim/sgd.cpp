#include <ATen/ops/_fused_sgd.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/optim/sgd.hpp>

namespace fulmen::detail {

void SgdRule::validate(const Options& options) {
  const OptionChecks check{name};
  check.fraction("dampening", options.dampening);
  check.not_negative("lr", options.lr);
  check.not_negative("momentum", options.momentum);
  check.not_negative("weight_decay", options.weight_decay);
  if (options.nesterov) {
    check.require(options.momentum > 0, "momentum", "above 0 with nesterov", options.momentum);
    check.require(options.dampening == 0, "dampening", "0 with nesterov", options.dampening);
  }
}

bool SgdRule::has_kernel(const at::Tensor& parameter) {
  constexpr bool is_fixed =
      std::array{TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR, TORCH_VERSION_PATCH} >= std::array{2, 14, 1};
  return is_fixed || !parameter.is_cpu() || parameter.itemsize() > 2;
}

void SgdRule::update_fused(const Options& options, FusedBatch& batch) {
  at::_fused_sgd_(batch.parameters, batch.gradients, batch.buffers[0], options.weight_decay, options.momentum,
                  options.lr, options.dampening, options.nesterov, options.maximize, batch.count.is_first, {},
                  batch.skip);
}

void SgdRule::update_one(const Options& options, const at::Tensor& parameter, at::Tensor gradient,
                         const OptimizerBuffers& buffers, UpdateCount count) {
  if (options.weight_decay != 0) gradient = gradient.add(parameter, options.weight_decay);
  if (options.momentum != 0) {
    const at::Tensor& velocity = buffers[0];
    velocity.mul_(options.momentum).add_(gradient, count.is_first ? 1 : 1 - options.dampening);
    gradient = options.nesterov ? gradient.add(velocity, options.momentum) : velocity;
  }
  parameter.add_(gradient, -options.lr);
}

bool SgdRule::update_sparse(const Options& options, const at::Tensor& parameter, const at::Tensor& gradient) {
  if (options.momentum != 0 || options.weight_decay != 0 || !parameter.is_contiguous()) return false;
  parameter.add_(gradient, options.maximize ? options.lr : -options.lr);
  return true;
}

}  // namespace fulmen::detail
