#include <algorithm>
#include <limits>

#include <ATen/ops/searchsorted.h>
#include <ATen/ops/stack.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

namespace fulmen::detail {

namespace {

/// Bad values are counted beside the statistics and reported here, since looking at them earlier would stall a device.
void require_none_invalid(const at::Tensor& count) {
  if (const auto invalid = count.sum().item<std::int64_t>(); invalid > 0) {
    misconfigured(
        "[metrics] {} samples have a label that is no class, or a binary score outside 0 to 1. Set "
        "ignore_index for padding, and threshold = 0 for logits.",
        invalid);
  }
}

/// Division that gives 0 where there is nothing to divide by, as torchmetrics does for classification.
at::Tensor divide_or_zero(const at::Tensor& numerator, const at::Tensor& denominator) {
  return numerator.div(denominator).masked_fill(denominator.eq(0), 0);
}

/// Rows of the statistics behind precision, recall and F1, which have a column per class.
enum ClassRow : std::uint8_t { hits_row, chances_row, as_target_row, as_predicted_row, invalid_row };

at::Tensor mean_over_classes(const at::Tensor& values, const at::Tensor& weights) {
  return divide_or_zero(values.mul(weights).sum(), weights.sum());
}

/// The chance that a positive sample outscores a negative one, ties counting half.
double area_under_roc(const at::Tensor& scores, const at::Tensor& is_positive) {
  if (scores.isnan().any().item<bool>()) return std::numeric_limits<double>::quiet_NaN();

  const at::Tensor positives = scores.masked_select(is_positive);
  const at::Tensor negatives = std::get<0>(scores.masked_select(is_positive.logical_not()).sort());
  if (positives.numel() == 0 || negatives.numel() == 0) return 0;

  const at::Tensor twice_beaten = at::searchsorted(negatives, positives)
                                      .add(at::searchsorted(negatives, positives, /*out_int32=*/false, /*right=*/true));
  return twice_beaten.to(at::kDouble).mean().item<double>() / (2 * static_cast<double>(negatives.numel()));
}

at::Tensor class_ratios(const at::Tensor& counts) {
  require_none_invalid(counts[invalid_row]);
  return divide_or_zero(counts[hits_row], counts[chances_row]);
}

/// An entry for each column of scores.
struct ClassAreas {
  at::Tensor areas;
  at::Tensor support;    ///< The samples of the class.
  at::Tensor is_ranked;  ///< Whether there are samples both of the class and of others.
};

/// Each row holds whether the sample counts, its target, and then its scores.
ClassAreas class_areas(const at::Tensor& all_rows) {
  const at::Tensor rows = all_rows.index_select(0, all_rows.select(1, 0).nonzero().flatten());
  const at::Tensor targets = rows.select(1, 1);
  const std::int64_t columns = rows.size(1) - 2;
  require_none_invalid(is_no_class(targets, std::max<std::int64_t>(columns, 2)));
  at::Tensor scores = rows.slice(1, 2);
  // Logits of different rows are comparable only as probabilities. One batch may be too small to tell which they are.
  if (columns > 1 && !scores.ge(0).logical_and(scores.le(1)).all().item<bool>()) scores = scores.softmax(1);
  const at::Tensor areas = rows.new_empty({columns});
  const at::Tensor support = rows.new_empty({columns});
  for (std::int64_t column = 0; column < columns; ++column) {
    const std::int64_t label = columns == 1 ? 1 : column;
    const at::Tensor is_positive = targets.eq(label);
    areas[column].fill_(area_under_roc(scores.select(1, column), is_positive));
    support[column].fill_(is_positive.sum());
  }
  return {areas, support, support.gt(0).logical_and(support.lt(rows.size(0)))};
}

/// Rows of R²'s statistics, which have a column per output. `spread` sums the targets' squared distances from `mean`.
enum R2Row : std::uint8_t { count_row, mean_row, spread_row, error_row };

/// Merges about the means, since raw sums of squares cancel when the targets lie far from 0.
at::Tensor merge_r2(const at::Tensor& left, const at::Tensor& right) {
  const at::Tensor count = left[count_row].add(right[count_row]);
  const at::Tensor gap = right[mean_row].sub(left[mean_row]);
  const at::Tensor shift = gap.mul(right[count_row].div(count.clamp_min(1)));
  return at::stack({count, left[mean_row].add(shift),
                    left[spread_row].add(right[spread_row]).add(gap.mul(shift).mul(left[count_row])),
                    left[error_row].add(right[error_row])});
}

at::Tensor compute_r2(const at::Tensor& sums) {
  const at::Tensor scores = sums[error_row].div(sums[spread_row]).neg().add(1);
  const at::Tensor rounding = sums[mean_row].mul(4 * std::numeric_limits<double>::epsilon()).square();
  const at::Tensor is_constant = sums[spread_row].le(rounding.mul(sums[count_row]));
  return scores.masked_fill(is_constant.logical_and(sums[error_row].gt(0)), 0)
      .masked_fill(sums[error_row].eq(0), 1)
      .masked_fill(sums[count_row].lt(2), std::numeric_limits<double>::quiet_NaN())
      .mean();
}

at::Tensor accuracy_of(const at::Tensor& counts) {
  require_none_invalid(counts[2]);
  return divide_or_zero(counts[0], counts[1]);
}

at::Tensor perplexity_of(const at::Tensor& sums) {
  require_none_invalid(sums[2]);
  return sums[0].div(sums[1]).neg().exp();
}

at::Tensor macro_ratio_of(const at::Tensor& counts) {
  return mean_over_classes(class_ratios(counts), counts[as_target_row].add(counts[as_predicted_row]).gt(0));
}

at::Tensor weighted_ratio_of(const at::Tensor& counts) {
  return mean_over_classes(class_ratios(counts), counts[as_target_row]);
}

/// The matrix has one more row, for the invalid samples.
at::Tensor confusion_of(const at::Tensor& counts) {
  require_none_invalid(counts[-1]);
  return counts.slice(0, 0, -1).clone();
}

at::Tensor per_class_auroc_of(const at::Tensor& rows) {
  const ClassAreas classes = class_areas(rows);
  return classes.areas.masked_fill(classes.is_ranked.logical_not(), std::numeric_limits<double>::quiet_NaN());
}

at::Tensor macro_auroc_of(const at::Tensor& rows) {
  const ClassAreas classes = class_areas(rows);
  return classes.areas.sum().div(classes.is_ranked.sum());
}

at::Tensor weighted_auroc_of(const at::Tensor& rows) {
  const ClassAreas classes = class_areas(rows);
  return classes.areas.dot(classes.support).div(classes.support.mul(classes.is_ranked).sum());
}

}  // namespace

// Checkpoints store these names.
StockFormulas::StockFormulas()
    : accuracy{"accuracy", accuracy_of, MetricFormula::sum, Mode::max},
      confusion{"confusion matrix", confusion_of},
      macro{"macro-averaged ratio", macro_ratio_of, MetricFormula::sum, Mode::max},
      macro_auroc{"macro-averaged AUROC", macro_auroc_of, MetricFormula::concatenate, Mode::max},
      mean{"mean", [](const at::Tensor& sums) { return sums[0].div(sums[1]); }},
      per_class{"per-class ratio", class_ratios, MetricFormula::sum, Mode::max},
      per_class_auroc{"per-class AUROC", per_class_auroc_of, MetricFormula::concatenate, Mode::max},
      perplexity{"perplexity", perplexity_of, MetricFormula::sum, Mode::min},
      r2{"R2", compute_r2, merge_r2, Mode::max},
      weighted{"support-weighted ratio", weighted_ratio_of, MetricFormula::sum, Mode::max},
      weighted_auroc{"support-weighted AUROC", weighted_auroc_of, MetricFormula::concatenate, Mode::max},
      macro_auroc_with_zeros{"macro-averaged AUROC with zeros",
                             [](const at::Tensor& rows) { return class_areas(rows).areas.mean(); },
                             MetricFormula::concatenate},
      per_class_auroc_with_zeros{"per-class AUROC with zeros",
                                 [](const at::Tensor& rows) { return class_areas(rows).areas; },
                                 MetricFormula::concatenate},
      weighted_auroc_with_zeros{"support-weighted AUROC with zeros",
                                [](const at::Tensor& rows) { return weighted_auroc_of(rows).nan_to_num(); },
                                MetricFormula::concatenate} {
  macro_auroc.in_lightning_ = &macro_auroc_with_zeros;
  per_class_auroc.in_lightning_ = &per_class_auroc_with_zeros;
  weighted_auroc.in_lightning_ = &weighted_auroc_with_zeros;
}

const StockFormulas& stock_formulas() {
  static const StockFormulas all;
  return all;
}

}  // namespace fulmen::detail
