#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include <fulmen/metrics/inputs.hpp>
#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// The mean of all elements.
inline Metric mean(const at::Tensor& values) {
  detail::require_real("mean", values, values);
  const at::Tensor sum = values.detach().sum(at::kDouble);
  return {detail::stock_formulas().mean, at::stack({sum, sum.new_full({}, values.numel())})};
}

/// The weighted mean of all elements. `weights` must broadcast to the shape of `values`.
inline Metric mean(const at::Tensor& values, const at::Tensor& weights) {
  detail::require_real("mean", values, weights);
  const at::Tensor each = weights.detach().to(values.device(), at::kDouble).expand_as(values);
  return {detail::stock_formulas().mean, at::stack({each.mul(values.detach().to(at::kDouble)).sum(), each.sum()})};
}

}  // namespace fulmen::metrics
