#pragma once

#include <ATen/core/Tensor.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/metrics/inputs.hpp>
#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// Options of `auroc`.
struct AurocOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Average average = Average::macro;                   ///< Over the classes, each against the rest. There is no `micro`.
  Count ignore_index = detail::default_ignore_index;  ///< Samples with this target do not count.
};

/// The exact area under the ROC curve, from logits or probabilities. It keeps every score until it is computed.
Metric auroc(const at::Tensor& scores, const at::Tensor& targets, const AurocOptions& options = {});

}  // namespace fulmen::metrics
