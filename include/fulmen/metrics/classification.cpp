#include <cstdint>
#include <string_view>

#include <ATen/ops/stack.h>

#include <fulmen/metrics/classification.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

namespace fulmen::detail {

namespace {

/// How many flagged rows fall into each bin. Unlike `bincount`, it never reads a value to find the result's size.
at::Tensor tally(const at::Tensor& bin, const at::Tensor& flagged, std::int64_t bins) {
  return bin.new_zeros({bins}).scatter_add_(0, bin.clamp(0, bins - 1), flagged.to(at::kLong));
}

/// Hits over a blend of how often a class is predicted (precision) and how often it is the target (recall).
Metric class_ratio(std::string_view metric, const at::Tensor& predictions, const at::Tensor& targets,
                   const metrics::ClassificationOptions& options, double share_of_targets) {
  using metrics::Average;
  const Classified batch = classified(metric, predictions, targets);
  const auto [predicted, counted, invalid, classes] =
      decide(metric, batch, options.ignore_index, options.num_classes, options.threshold);
  const at::Tensor as_target = tally(batch.targets, counted, classes).to(at::kDouble);
  const at::Tensor as_predicted = tally(predicted, counted, classes).to(at::kDouble);
  const at::Tensor counts = at::stack(
      {tally(batch.targets, predicted.eq(batch.targets).logical_and(counted), classes).to(at::kDouble),
       as_predicted.lerp(as_target, share_of_targets), as_target, as_predicted,
       tally(targets.new_ones(invalid.sizes(), at::kLong), invalid, classes).to(at::kDouble)});  // where binary looks
  if (batch.is_binary()) return {stock_formulas().per_class, counts.select(1, 1)};
  if (options.average == Average::micro) return {stock_formulas().per_class, counts.sum(1)};
  if (options.average == Average::none) return {stock_formulas().per_class, counts};
  return {options.average == Average::macro ? stock_formulas().macro : stock_formulas().weighted, counts};
}

}  // namespace

}  // namespace fulmen::detail

namespace fulmen::metrics {

Metric precision(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options) {
  return detail::class_ratio("precision", predictions, targets, options, 0.0);
}

Metric recall(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options) {
  return detail::class_ratio("recall", predictions, targets, options, 1.0);
}

Metric f1_score(const at::Tensor& predictions, const at::Tensor& targets, const ClassificationOptions& options) {
  return detail::class_ratio("f1_score", predictions, targets, options, 0.5);
}

Metric confusion_matrix(const at::Tensor& predictions, const at::Tensor& targets,
                        const ConfusionMatrixOptions& options) {
  const detail::Classified batch = detail::classified("confusion_matrix", predictions, targets);
  const auto [predicted, counted, invalid, classes] =
      detail::decide("confusion_matrix", batch, options.ignore_index, options.num_classes, options.threshold);
  const at::Tensor cell = predicted.add(batch.targets, classes).masked_fill(invalid, classes * classes);
  return {detail::stock_formulas().confusion,
          detail::tally(cell, counted, (classes + 1) * classes).view({classes + 1, classes})};
}

}  // namespace fulmen::metrics
