#include <ATen/ops/stack.h>

#include <fulmen/metrics/inputs.hpp>
#include <fulmen/metrics/mean.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

namespace fulmen::metrics {

Metric mean(const at::Tensor& values) {
  detail::require_real("mean", values, values);
  const at::Tensor sum = values.detach().sum(at::kDouble);
  return {detail::stock_formulas().mean, at::stack({sum, sum.new_full({}, values.numel())})};
}

Metric mean(const at::Tensor& values, const at::Tensor& weights) {
  detail::require_real("mean", values, weights);
  const at::Tensor each = weights.detach().to(values.device(), at::kDouble).expand_as(values);
  return {detail::stock_formulas().mean, at::stack({each.mul(values.detach().to(at::kDouble)).sum(), each.sum()})};
}

}  // namespace fulmen::metrics
