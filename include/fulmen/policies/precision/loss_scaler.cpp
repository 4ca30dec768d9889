#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_amp_update_scale.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/policies/precision/loss_scaler.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

LossScaler::LossScaler(const Fp16MixedOptions& options)
    : options_{options}, scale_{static_cast<float>(options.init_scale)} {
  const OptionChecks check{"Fp16Mixed"};
  check.require(options.backoff_factor > 0 && options.backoff_factor < 1, "backoff_factor", "above 0 and below 1",
                options.backoff_factor);
  check.require(options.growth_factor > 1 && std::isfinite(options.growth_factor), "growth_factor",
                "finite and above 1", options.growth_factor);
  check.require(usable(scale_), "init_scale", "positive and finite in float32", options.init_scale);
  check.at_least("growth_interval", options.growth_interval, 1);
}

at::Tensor LossScaler::scaled(const at::Tensor& loss) const {
  return on_device_ ? loss.mul(on_device_->scale.to(loss.device())) : loss.mul(scale());
}

at::Tensor LossScaler::unscale(std::vector<at::Tensor> gradients) const {
  const c10::AutoGradMode no_grad{false};
  for (at::Tensor& gradient : gradients) gradient = as_real(gradient);
  at::Tensor overflow = gradients.front().new_zeros({}, at::kFloat);
  const at::Tensor inverse = on_device_ ? on_device_->scale.to(at::kDouble).reciprocal().to(overflow.options())
                                        : overflow.new_full({}, 1 / scale());
  for_each_alike(gradients, [&](at::TensorList alike) {
    at::_amp_foreach_non_finite_check_and_unscale_(alike, overflow, inverse);
  });
  return overflow;
}

double LossScaler::update(bool overflowed) {
  come_to_host();
  const bool grows = !overflowed && ++steady_updates_ >= options_.growth_interval;
  if (!overflowed && !grows) return 1;
  steady_updates_ = 0;
  const auto next = static_cast<float>(scale_ * (grows ? options_.growth_factor : options_.backoff_factor));
  // From 0 or infinity there would be no way back.
  return usable(next) ? double{next} / std::exchange(scale_, next) : 1;
}

at::Tensor LossScaler::update(const at::Tensor& overflow) {
  const auto interval = std::min<std::int64_t>(options_.growth_interval, std::numeric_limits<int>::max());
  const OnDevice before = on_device_
                              ? *on_device_
                              : OnDevice{overflow.new_full({}, scale_),
                                         overflow.new_full({}, std::min(steady_updates_, interval - 1), at::kInt)};
  OnDevice next{before.scale.clone(), before.steady_updates.clone()};  // a copy of the scaler shares the old ones
  at::_amp_update_scale_(next.scale, next.steady_updates, overflow, options_.growth_factor, options_.backoff_factor,
                         interval);
  next.scale = next.scale.where(next.scale.ge(std::numeric_limits<float>::min()), before.scale);
  on_device_ = next;
  return next.scale.div(before.scale);
}

State LossScaler::state_dict() const {
  LossScaler read = *this;
  read.come_to_host();
  return {{"scale", read.scale_}, {"_growth_tracker", read.steady_updates_}};
}

void LossScaler::load_state_dict(const State& state) {
  const auto scale = state.at("scale").as<float>();
  if (!usable(scale)) throw StateError{fmt::format("the loss scale cannot be {}", scale)};
  steady_updates_ = saved_count(state, "_growth_tracker");
  scale_ = scale;
  on_device_.reset();
}

void LossScaler::come_to_host() {
  if (!on_device_) return;
  scale_ = on_device_->scale.item<float>();
  steady_updates_ = on_device_->steady_updates.item<std::int64_t>();
  on_device_.reset();
}

bool LossScaler::usable(float scale) { return std::isnormal(scale) && scale > 0; }

}  // namespace fulmen::detail
