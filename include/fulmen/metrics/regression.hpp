#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>
#include <fmt/ranges.h>

#include <fulmen/core/metric.hpp>
#include <fulmen/metrics/mean.hpp>

namespace fulmen::detail {

inline at::Tensor residuals(std::string_view metric, const at::Tensor& predictions, const at::Tensor& targets) {
  if (predictions.sizes() != targets.sizes()) {  // broadcasting [N, 1] against [N] would give a plausible wrong number
    misconfigured("[{}] predictions and targets must have the same shape, got {} and {}.", metric,
                  predictions.sizes().vec(), targets.sizes().vec());
  }
  return predictions.detach().to(at::kDouble).sub(targets.detach().to(at::kDouble));
}

/// Rows of R²'s statistics, which have a column per output. `spread` sums the targets' squared distances from `mean`.
enum R2Row : std::uint8_t { count_row, mean_row, spread_row, error_row };

/// Merges about the means, since raw sums of squares cancel when the targets lie far from 0.
inline at::Tensor merge_r2(const at::Tensor& left, const at::Tensor& right) {
  const at::Tensor count = left[count_row].add(right[count_row]);
  const at::Tensor gap = right[mean_row].sub(left[mean_row]);
  const at::Tensor shift = gap.mul(right[count_row].div(count.clamp_min(1)));
  return at::stack({count, left[mean_row].add(shift),
                    left[spread_row].add(right[spread_row]).add(gap.mul(shift).mul(left[count_row])),
                    left[error_row].add(right[error_row])});
}

inline at::Tensor compute_r2(const at::Tensor& sums) {
  const at::Tensor scores = sums[error_row].div(sums[spread_row]).neg().add(1);
  return scores.masked_fill(sums[spread_row].eq(0).logical_and(sums[error_row].gt(0)), 0)
      .masked_fill(sums[error_row].eq(0), 1)
      .masked_fill(sums[count_row].lt(2), std::numeric_limits<double>::quiet_NaN())
      .mean();
}

inline const MetricFormula r2_formula{"R2", compute_r2, merge_r2};

}  // namespace fulmen::detail

namespace fulmen::metrics {

/// The mean of the squared differences of all elements.
inline Metric mean_squared_error(const at::Tensor& predictions, const at::Tensor& targets) {
  return metrics::mean(detail::residuals("mean_squared_error", predictions, targets).square());
}

/// The mean of the absolute differences of all elements.
inline Metric mean_absolute_error(const at::Tensor& predictions, const at::Tensor& targets) {
  return metrics::mean(detail::residuals("mean_absolute_error", predictions, targets).abs());
}

/// The coefficient of determination of `[N]` or `[N, outputs]` tensors, averaged over the outputs.
inline Metric r2_score(const at::Tensor& predictions, const at::Tensor& targets) {
  const at::Tensor errors = detail::residuals("r2_score", predictions, targets);
  if (targets.dim() != 1 && targets.dim() != 2) {
    detail::misconfigured("[r2_score] targets must be [N] or [N, outputs], got {}.", targets.sizes().vec());
  }
  const at::Tensor values = targets.detach().to(at::kDouble);
  const at::Tensor center = values.sum(0).div(std::max<std::int64_t>(values.size(0), 1));
  const at::Tensor sums = at::stack({center.new_full(center.sizes(), values.size(0)), center,
                                     values.sub(center).square().sum(0), errors.square().sum(0)});
  return {detail::r2_formula, sums};
}

}  // namespace fulmen::metrics
