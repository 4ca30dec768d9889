#include <cstdint>
#include <limits>

#include <ATen/ops/stack.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/accuracy.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

namespace fulmen::metrics {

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

}  // namespace fulmen::metrics
