#pragma once

#include <optional>

#include <ATen/core/Tensor.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/metrics/inputs.hpp>
#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// Options of `accuracy`.
struct AccuracyOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count ignore_index = detail::default_ignore_index;  ///< Samples with this target do not count.
  std::optional<double> threshold{};  ///< A binary score above it is class 1. Unset: 0.5, on probabilities.
  Count top_k = 1;                    ///< A sample is right if its target is among this many best scores.
};

/// The share of samples that are classified correctly.
Metric accuracy(const at::Tensor& predictions, const at::Tensor& targets, const AccuracyOptions& options = {});

}  // namespace fulmen::metrics
