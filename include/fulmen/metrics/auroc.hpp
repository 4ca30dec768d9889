#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>

#include <fulmen/core/count.hpp>
#include <fulmen/core/metric.hpp>
#include <fulmen/core/named.hpp>
#include <fulmen/metrics/inputs.hpp>

namespace fulmen::detail {

/// The chance that a positive sample outscores a negative one, ties counting half.
inline double area_under_roc(const at::Tensor& scores, const at::Tensor& is_positive, std::int64_t label) {
  if (scores.isnan().any().item<bool>()) return std::numeric_limits<double>::quiet_NaN();
  const at::Tensor positives = scores.masked_select(is_positive);
  const at::Tensor negatives = std::get<0>(scores.masked_select(is_positive.logical_not()).sort());
  if (positives.numel() == 0 || negatives.numel() == 0) {
    warn(fmt::format("[auroc] class {} has no {} sample, so its area counts as 0.", label,
                     positives.numel() == 0 ? "positive" : "negative"));
    return 0;
  }
  const at::Tensor twice_beaten = at::searchsorted(negatives, positives)
                                      .add(at::searchsorted(negatives, positives, /*out_int32=*/false, /*right=*/true));
  return twice_beaten.to(at::kDouble).mean().item<double>() / (2 * static_cast<double>(negatives.numel()));
}

/// An area and a count of targets per score column, from rows of whether it counts, the target, then the scores.
inline std::pair<at::Tensor, at::Tensor> class_areas(const at::Tensor& all_rows) {
  const at::Tensor rows = all_rows.index_select(0, all_rows.select(1, 0).nonzero().flatten());
  const at::Tensor targets = rows.select(1, 1);
  const std::int64_t columns = rows.size(1) - 2;
  require_none_invalid(outside(targets, std::max<std::int64_t>(columns, 2)));
  at::Tensor scores = rows.slice(1, 2);
  // Logits of different rows are comparable only as probabilities. One batch may be too small to tell which they are.
  if (columns > 1 && !scores.ge(0).logical_and(scores.le(1)).all().item<bool>()) scores = scores.softmax(1);
  const at::Tensor areas = rows.new_empty({columns});
  const at::Tensor support = rows.new_empty({columns});
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::int64_t label = columns == 1 ? 1 : column;
    const at::Tensor is_positive = targets.eq(label);
    areas[column].fill_(area_under_roc(scores.select(1, column), is_positive, label));
    support[column].fill_(is_positive.sum());
  }
  return {areas, support};
}

inline const MetricFormula per_class_auroc_formula{
    "per-class AUROC", [](const at::Tensor& rows) { return class_areas(rows).first; }, MetricFormula::concatenate};

inline const MetricFormula macro_auroc_formula{"macro-averaged AUROC",
                                               [](const at::Tensor& rows) { return class_areas(rows).first.mean(); },
                                               MetricFormula::concatenate};

inline at::Tensor weighted_auroc(const at::Tensor& rows) {
  const auto [areas, support] = class_areas(rows);
  return divide_or_zero(areas.dot(support), support.sum());
}

inline const MetricFormula weighted_auroc_formula{"support-weighted AUROC", weighted_auroc, MetricFormula::concatenate};

}  // namespace fulmen::detail

namespace fulmen::metrics {

/// Options of `auroc`.
struct AurocOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Average average = Average::macro;                   ///< Over the classes, each against the rest. There is no `micro`.
  Count ignore_index = detail::default_ignore_index;  ///< Samples with this target do not count.
};

/// The exact area under the ROC curve, from logits or probabilities. It keeps every score until it is computed.
inline Metric auroc(const at::Tensor& scores, const at::Tensor& targets, const AurocOptions& options = {}) {
  const detail::Classified batch = detail::classified("auroc", scores, targets);
  if (!scores.is_floating_point()) detail::misconfigured("[auroc] it ranks samples, so it needs scores, not labels.");
  if (options.average == Average::micro)
    detail::misconfigured("[auroc] average must be macro, weighted or none, got micro.");
  const at::Tensor columns = batch.predictions.to(at::kDouble);
  const at::Tensor labels = batch.targets.to(at::kDouble).unsqueeze(1);
  const at::Tensor rows = at::cat({labels.ne(static_cast<std::int64_t>(options.ignore_index)).to(at::kDouble), labels,
                                   batch.has_class_scores() ? columns : columns.unsqueeze(1)},
                                  1);
  if (batch.is_binary() || options.average == Average::macro) return {detail::macro_auroc_formula, rows};
  return {options.average == Average::none ? detail::per_class_auroc_formula : detail::weighted_auroc_formula, rows};
}

}  // namespace fulmen::metrics
