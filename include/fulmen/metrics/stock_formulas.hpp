#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <fulmen/metrics/metric.hpp>

namespace fulmen::detail {

inline at::Tensor is_no_class(const at::Tensor& labels, std::int64_t classes) {
  return labels.lt(0).logical_or(labels.ge(classes));
}

/// The formulas of fulmen's own metrics.
struct StockFormulas {
  StockFormulas();

  MetricFormula accuracy;
  MetricFormula confusion;
  MetricFormula macro;
  MetricFormula macro_auroc;
  MetricFormula mean;
  MetricFormula per_class;
  MetricFormula per_class_auroc;
  MetricFormula perplexity;
  MetricFormula r2;
  MetricFormula weighted;
  MetricFormula weighted_auroc;
  // For `lightning_compatible`: in torchmetrics a class that cannot be ranked has an area of 0.
  MetricFormula macro_auroc_with_zeros;
  MetricFormula per_class_auroc_with_zeros;
  MetricFormula weighted_auroc_with_zeros;
};

/// The first call registers them.
const StockFormulas& stock_formulas();

}  // namespace fulmen::detail
