#include <cstdint>
#include <limits>
#include <string_view>

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/classification.hpp>
#include <fulmen/metrics/inputs.hpp>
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

Metric accuracy(const at::Tensor& predictions, const at::Tensor& targets, const AccuracyOptions& options) {
  const detail::Classified batch = detail::classified("accuracy", predictions, targets);
  const std::int64_t scores = batch.has_class_scores() ? batch.predictions.size(1) : 1;
  if (options.top_k < 1 || options.top_k > scores) {
    detail::misconfigured("[accuracy] top_k must be between 1 and the {} scores of a sample, got {}.", scores,
                          options.top_k);
  }
  std::optional<Count> classes;  // comparing labels needs no number of classes
  if (!batch.has_class_scores() && !batch.is_binary()) classes = std::numeric_limits<std::int64_t>::max();
  const detail::Decisions decisions =
      detail::decide("accuracy", batch, options.ignore_index, classes, options.threshold);
  const at::Tensor right =
      options.top_k == 1 ? decisions.predicted.eq(batch.targets)
                         : std::get<1>(batch.predictions.topk(options.top_k, 1)).eq(batch.targets.unsqueeze(1)).any(1);
  const at::Tensor flags = at::stack({right.logical_and(decisions.counted), decisions.counted, decisions.invalid});
  return {detail::stock_formulas().accuracy, flags.sum(1, /*keepdim=*/false, at::kDouble)};
}

Metric auroc(const at::Tensor& scores, const at::Tensor& targets, const AurocOptions& options) {
  const detail::Classified batch = detail::classified("auroc", scores, targets);
  if (!scores.is_floating_point()) detail::misconfigured("[auroc] it ranks samples, so it needs scores, not labels.");
  if (options.average == Average::micro)
    detail::misconfigured("[auroc] average must be macro, weighted or none, got micro.");
  const at::Tensor columns = batch.predictions.to(at::kDouble);
  const at::Tensor labels = batch.targets.to(at::kDouble).unsqueeze(1);
  const at::Tensor rows = at::cat({labels.ne(static_cast<std::int64_t>(options.ignore_index)).to(at::kDouble), labels,
                                   batch.has_class_scores() ? columns : columns.unsqueeze(1)},
                                  1);
  if (batch.is_binary() || options.average == Average::macro) return {detail::stock_formulas().macro_auroc, rows};
  return {options.average == Average::none ? detail::stock_formulas().per_class_auroc
                                           : detail::stock_formulas().weighted_auroc,
          rows};
}

Metric perplexity(const at::Tensor& logits, const at::Tensor& targets, const PerplexityOptions& options) {
  if (logits.dim() == 0 || logits.sizes().slice(0, logits.dim() - 1) != targets.sizes() ||
      targets.is_floating_point()) {
    detail::misconfigured("[perplexity] logits must be [..., vocabulary] for integer targets [...], got {} and {} {}.",
                          logits.sizes().vec(), c10::toString(targets.scalar_type()), targets.sizes().vec());
  }
  detail::require_real("perplexity", logits, targets);
  const std::int64_t vocabulary = logits.size(-1);
  const at::Tensor tokens = targets.to(at::kLong).unsqueeze(-1);
  const at::Tensor counted = tokens.ne(static_cast<std::int64_t>(options.ignore_index));
  const at::Tensor likelihoods = logits.detach()
                                     .log_softmax(-1, c10::promoteTypes(logits.scalar_type(), at::kFloat))
                                     .gather(-1, tokens.clamp(0, vocabulary - 1));
  return {detail::stock_formulas().perplexity,
          at::stack({likelihoods.where(counted, 0).sum(at::kDouble), counted.sum(at::kDouble),
                     detail::is_no_class(tokens, vocabulary).logical_and(counted).sum(at::kDouble)})};
}

}  // namespace fulmen::metrics
