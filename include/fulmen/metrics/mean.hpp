#pragma once

#include <ATen/core/Tensor.h>

#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// The mean of all elements.
Metric mean(const at::Tensor& values);

/// The weighted mean of all elements. `weights` must broadcast to the shape of `values`.
Metric mean(const at::Tensor& values, const at::Tensor& weights);

}  // namespace fulmen::metrics
