#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/running_norm.hpp>

namespace fulmen {

RunningNormImpl::RunningNormImpl(std::int64_t features, const RunningNormOptions& options) : options_{options} {
  const detail::OptionChecks check{"RunningNorm"};
  check.at_least("features", features, 1);
  check.not_negative("eps", options.eps);
  count = register_buffer("count", at::zeros({}, at::kDouble));
  mean = register_buffer("mean", at::zeros({features}, at::kDouble));
  variance = register_buffer("variance", at::zeros({features}, at::kDouble));
}

at::Tensor RunningNormImpl::forward(const at::Tensor& input) {
  const at::Tensor wide = widened(input);
  if (is_training()) update_statistics(wide);
  return like(input, (wide - mean) / deviation());
}

at::Tensor RunningNormImpl::inverse(const at::Tensor& standardized) const {
  return like(standardized, (widened(standardized) * deviation()) + mean);
}

at::Tensor RunningNormImpl::widened(const at::Tensor& input) const {
  if (options_.dim >= input.dim() || options_.dim < -input.dim() || input.size(options_.dim) != mean.size(0)) {
    detail::misconfigured("[RunningNorm] the input must have {} features in dimension {}, but its shape is {}.",
                          mean.size(0), options_.dim, input.sizes().vec());
  }
  return input.to(at::kDouble).transpose(options_.dim, -1);
}

at::Tensor RunningNormImpl::like(const at::Tensor& input, const at::Tensor& wide) const {
  return wide.transpose(options_.dim, -1).to(input.is_floating_point() ? input.scalar_type() : at::kFloat);
}

at::Tensor RunningNormImpl::deviation() const {
  const at::Tensor squared = variance + options_.eps;
  return squared.masked_fill(squared == 0, 1).sqrt();
}

at::Tensor RunningNormImpl::on_all_ranks(const at::Tensor& own) const {
  // A compiled step hands out the values of what it has computed only as a copy.
  return link_ && link_->sum ? link_->sum(at::empty(own.sizes(), own.options()).copy_(own)) : own;
}

// The squares are taken about the new mean, so that a large mean costs no digits. That needs two sums over the ranks.
void RunningNormImpl::update_statistics(const at::Tensor& wide) {
  const c10::NoGradGuard no_grad;
  const std::int64_t features = mean.size(0);
  const at::Tensor rows = wide.reshape({-1, features});
  const at::Tensor is_sound = (rows * 0).sum(1, /*keepdim=*/true) == 0;  // one NaN would stay for good
  const at::Tensor sums =
      on_all_ranks(at::cat({at::where(is_sound, rows - mean, 0).sum(0), is_sound.to(at::kDouble).sum(0)}));
  const at::Tensor total = count + sums[features];
  const at::Tensor divisor = total.clamp_min(1);
  const at::Tensor rough = mean + (sums.narrow(0, 0, features) / divisor);

  const at::Tensor deviations = at::where(is_sound, rows - rough, 0);
  const at::Tensor moments = on_all_ranks(at::cat({deviations.sum(0), deviations.square().sum(0)}));
  const at::Tensor error =
      (moments.narrow(0, 0, features) + (count * (mean - rough))) / divisor;  // what rounding has left
  const at::Tensor squares = moments.narrow(0, features, features) + (count * (variance + (mean - rough).square()));
  const at::Tensor all =
      at::cat({rough + error, ((squares / divisor) - error.square()).clamp_min(0), total.unsqueeze(0)});
  mean.copy_(all.narrow(0, 0, features));
  variance.copy_(all.narrow(0, features, features));
  count.copy_(all[-1]);
}

}  // namespace fulmen
