#pragma once

#include <ATen/core/Tensor.h>

#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// The mean of the squared differences of all elements.
Metric mean_squared_error(const at::Tensor& predictions, const at::Tensor& targets);

/// The mean of the absolute differences of all elements.
Metric mean_absolute_error(const at::Tensor& predictions, const at::Tensor& targets);

/// The coefficient of determination of `[N]` or `[N, outputs]` tensors, averaged over the outputs.
Metric r2_score(const at::Tensor& predictions, const at::Tensor& targets);

}  // namespace fulmen::metrics
