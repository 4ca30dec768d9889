#include <cstdint>

#include <ATen/ops/cat.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/auroc.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

namespace fulmen::metrics {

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

}  // namespace fulmen::metrics
