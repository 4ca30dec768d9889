#pragma once

#include <cstddef>
#include <span>

#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>

#include <fulmen/optim/detail/fused_batch.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

/// Updates one parameter of any layout with ordinary operations. Like the fused kernels it computes 16-bit types in
/// float32, where Adam's `eps` does not vanish. Like PyTorch it treats a complex number as two real ones.
template <class Rule>
void update_unfused(const typename Rule::Options& options, const at::Tensor& parameter,
                    std::span<const at::Tensor> buffers, UpdateCount count) {
  at::Tensor gradient = parameter.grad();
  if (gradient.layout() != at::kStrided) {
    if (Rule::update_sparse(options, parameter, gradient)) return;
    gradient = gradient.to_dense();
  }
  const at::ScalarType type = at::toOpMathType(parameter.scalar_type());
  const auto widened = [&](const at::Tensor& tensor) { return as_real(tensor.to(parameter.device(), type)); };
  const at::Tensor wide_parameter = widened(parameter);
  OptimizerBuffers wide_buffers;
  for (std::size_t i = 0; i < buffers.size(); ++i) wide_buffers[i] = widened(buffers[i]);
  gradient = widened(gradient.resolve_conj());
  if constexpr (requires { options.maximize; }) {
    if (options.maximize) gradient = gradient.neg();
  }

  Rule::update_one(options, wide_parameter, gradient, wide_buffers, count);

  if (type == parameter.scalar_type()) return;
  const auto store = [](const at::Tensor& target, const at::Tensor& wide) { as_real(target).copy_(wide); };
  store(parameter, wide_parameter);
  for (std::size_t i = 0; i < buffers.size(); ++i) store(buffers[i], wide_buffers[i]);
}

}  // namespace fulmen::detail
