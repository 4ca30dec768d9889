#include <algorithm>
#include <cstdint>
#include <string_view>

#include <ATen/ops/stack.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/inputs.hpp>
#include <fulmen/metrics/regression.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

namespace fulmen::detail {

namespace {

at::Tensor residuals(std::string_view metric, const at::Tensor& predictions, const at::Tensor& targets) {
  if (predictions.sizes() != targets.sizes()) {  // broadcasting [N, 1] against [N] would give a plausible wrong number
    misconfigured("[{}] predictions and targets must have the same shape, got {} and {}.", metric,
                  predictions.sizes().vec(), targets.sizes().vec());
  }
  require_real(metric, predictions, targets);
  return predictions.detach().to(at::kDouble).sub(targets.detach().to(at::kDouble));
}

}  // namespace

}  // namespace fulmen::detail

namespace fulmen::metrics {

Metric mean_squared_error(const at::Tensor& predictions, const at::Tensor& targets) {
  return metrics::mean(detail::residuals("mean_squared_error", predictions, targets).square());
}

Metric mean_absolute_error(const at::Tensor& predictions, const at::Tensor& targets) {
  return metrics::mean(detail::residuals("mean_absolute_error", predictions, targets).abs());
}

Metric r2_score(const at::Tensor& predictions, const at::Tensor& targets) {
  const at::Tensor errors = detail::residuals("r2_score", predictions, targets);
  if (targets.dim() != 1 && targets.dim() != 2) {
    detail::misconfigured("[r2_score] targets must be [N] or [N, outputs], got {}.", targets.sizes().vec());
  }
  const at::Tensor values = targets.detach().to(at::kDouble);
  // Measured from the first row, targets that are all alike have exactly no spread.
  const at::Tensor first = values.slice(0, 0, 1).sum(0);
  const at::Tensor center = values.sub(first).sum(0).div(std::max<std::int64_t>(values.size(0), 1)).add(first);
  const at::Tensor sums = at::stack({center.new_full(center.sizes(), values.size(0)), center,
                                     values.sub(center).square().sum(0), errors.square().sum(0)});
  return {detail::stock_formulas().r2, sums};
}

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
