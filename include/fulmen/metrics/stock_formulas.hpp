#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <fulmen/metrics/formula.hpp>

// How each of fulmen's metrics gets from its statistics to a value.

namespace fulmen::detail {

at::Tensor is_no_class(const at::Tensor& labels, std::int64_t classes);

at::Tensor class_ratios(const at::Tensor& counts);

/// An entry for each column of scores.
struct ClassAreas {
  at::Tensor areas;
  at::Tensor support;    ///< The samples of the class.
  at::Tensor is_ranked;  ///< Whether there are samples both of the class and of others.
};

/// From rows of whether it counts, the target, then the scores.
ClassAreas class_areas(const at::Tensor& all_rows);

/// Merges about the means, since raw sums of squares cancel when the targets lie far from 0.
at::Tensor merge_r2(const at::Tensor& left, const at::Tensor& right);

at::Tensor compute_r2(const at::Tensor& sums);

at::Tensor accuracy_of(const at::Tensor& counts);

at::Tensor perplexity_of(const at::Tensor& sums);

at::Tensor macro_ratio_of(const at::Tensor& counts);

at::Tensor weighted_ratio_of(const at::Tensor& counts);

/// The matrix has one more row, for the invalid samples.
at::Tensor confusion_of(const at::Tensor& counts);

inline at::Tensor mean_of(const at::Tensor& sums) { return sums[0].div(sums[1]); }
at::Tensor per_class_auroc_of(const at::Tensor& rows);

at::Tensor macro_auroc_of(const at::Tensor& rows);

at::Tensor weighted_auroc_of(const at::Tensor& rows);

/// Checkpoints store these names.
struct StockFormulas {
  static constexpr auto sum = MetricFormula::sum;
  static constexpr auto concatenate = MetricFormula::concatenate;

  StockFormulas();

  MetricFormula accuracy{"accuracy", accuracy_of, sum, Mode::max};
  MetricFormula confusion{"confusion matrix", confusion_of};
  MetricFormula macro{"macro-averaged ratio", macro_ratio_of, sum, Mode::max};
  MetricFormula macro_auroc{"macro-averaged AUROC", macro_auroc_of, concatenate, Mode::max};
  MetricFormula mean{"mean", mean_of};
  MetricFormula per_class{"per-class ratio", class_ratios, sum, Mode::max};
  MetricFormula per_class_auroc{"per-class AUROC", per_class_auroc_of, concatenate, Mode::max};
  MetricFormula perplexity{"perplexity", perplexity_of, sum, Mode::min};
  MetricFormula r2{"R2", compute_r2, merge_r2, Mode::max};
  MetricFormula weighted{"support-weighted ratio", weighted_ratio_of, sum, Mode::max};
  MetricFormula weighted_auroc{"support-weighted AUROC", weighted_auroc_of, concatenate, Mode::max};

  // In torchmetrics a class that cannot be ranked has an area of 0.
  MetricFormula macro_auroc_with_zeros{"macro-averaged AUROC with zeros",
                                       [](const at::Tensor& rows) { return class_areas(rows).areas.mean(); },
                                       concatenate};
  MetricFormula per_class_auroc_with_zeros{"per-class AUROC with zeros",
                                           [](const at::Tensor& rows) { return class_areas(rows).areas; }, concatenate};
  MetricFormula weighted_auroc_with_zeros{"support-weighted AUROC with zeros",
                                          [](const at::Tensor& rows) { return weighted_auroc_of(rows).nan_to_num(); },
                                          concatenate};
};

/// They are compiled only into programs that call this.
const StockFormulas& stock_formulas();

/// Whether the program can log a metric at all. If so, a checkpoint or another rank may name any stock formula before
/// this process has used it, so they are made known at start-up.
inline bool logs_metrics = false;

template <class>
inline const bool announces_metrics = (stock_formulas(), logs_metrics = true);

}  // namespace fulmen::detail
