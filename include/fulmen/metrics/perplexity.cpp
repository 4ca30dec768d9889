#include <cstdint>

#include <ATen/ops/stack.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/metrics/perplexity.hpp>
#include <fulmen/metrics/stock_formulas.hpp>

namespace fulmen::metrics {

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
