#pragma once

#include <ATen/core/Tensor.h>

#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// The mean of all elements.
Metric mean(const at::Tensor& values);

/// The weighted mean of all elements. `weights` must broadcast to the shape of `values`.
Metric mean(const at::Tensor& values, const at::Tensor& weights);

/// The mean of the squared differences of all elements.
Metric mean_squared_error(const at::Tensor& predictions, const at::Tensor& targets);

/// The mean of the absolute differences of all elements.
Metric mean_absolute_error(const at::Tensor& predictions, const at::Tensor& targets);

/// The coefficient of determination, averaged over the outputs. The tensors are `[N]` or `[N, outputs]`.
Metric r2_score(const at::Tensor& predictions, const at::Tensor& targets);

}  // namespace fulmen::metrics
