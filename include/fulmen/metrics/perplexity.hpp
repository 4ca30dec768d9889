#pragma once

#include <ATen/core/Tensor.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/metrics/inputs.hpp>
#include <fulmen/metrics/metric.hpp>

namespace fulmen::metrics {

/// Options of `perplexity`.
struct PerplexityOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count ignore_index = detail::default_ignore_index;  ///< Tokens with this target do not count.
};

/// The exponential of the mean cross-entropy per token, from `[..., vocabulary]` logits and `[...]` targets.
Metric perplexity(const at::Tensor& logits, const at::Tensor& targets, const PerplexityOptions& options = {});

}  // namespace fulmen::metrics
