#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include <fulmen/core/metric.hpp>

namespace fulmen::detail {

inline const MetricFormula mean_formula{"mean", [](const at::Tensor& sums) { return sums[0].div(sums[1]); }};

}  // namespace fulmen::detail

namespace fulmen::metrics {

/// The mean of all elements.
inline Metric mean(const at::Tensor& values) {
  const at::Tensor sum = values.detach().sum(at::kDouble);
  return {detail::mean_formula, at::stack({sum, sum.new_full({}, values.numel())})};
}

/// The weighted mean of all elements. `weights` must broadcast to the shape of `values`.
inline Metric mean(const at::Tensor& values, const at::Tensor& weights) {
  const at::Tensor each = weights.detach().to(values.device(), at::kDouble).expand_as(values);
  return {detail::mean_formula, at::stack({each.mul(values.detach()).sum(), each.sum()})};
}

}  // namespace fulmen::metrics
