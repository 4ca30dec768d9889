#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_amp_update_scale.h>
#include <c10/core/GradMode.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

/// How the loss scale moves. The numbers' names and defaults are those of PyTorch's `GradScaler`.
struct Fp16MixedOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double backoff_factor = 0.5;  ///< Multiplies the scale after an overflow.
  /// Schedules, and what `step` returns, take a dropped update for one that was made. Then no GPU is waited for.
  bool count_dropped_updates = false;
  double growth_factor = 2.0;    ///< Multiplies it after `growth_interval` updates without one.
  Count growth_interval = 2000;  ///< See `growth_factor`.
  double init_scale = 65536.0;   ///< The scale at the start of a fit.
};

namespace detail {

/// Dynamic loss scaling. The scale is a float32, as PyTorch's is. It lives where its last update was decided.
class LossScaler {
 public:
  explicit LossScaler(const Fp16MixedOptions& options)
      : options_{options}, scale_{static_cast<float>(options.init_scale)} {
    const OptionChecks check{"Fp16Mixed"};
    check.require(options.backoff_factor > 0 && options.backoff_factor < 1, "backoff_factor", "above 0 and below 1",
                  options.backoff_factor);
    check.require(options.growth_factor > 1 && std::isfinite(options.growth_factor), "growth_factor",
                  "finite and above 1", options.growth_factor);
    check.require(usable(scale_), "init_scale", "positive and finite in float32", options.init_scale);
    check.at_least("growth_interval", options.growth_interval, 1);
  }

  [[nodiscard]] const Fp16MixedOptions& options() const { return options_; }
  [[nodiscard]] double scale() const { return on_device_ ? on_device_->scale.item<double>() : scale_; }
  void reset() { *this = LossScaler{options_}; }

  [[nodiscard]] FULMEN_DETAIL_PREBUILT at::Tensor scaled(const at::Tensor& loss) const {
    return on_device_ ? loss.mul(on_device_->scale.to(loss.device())) : loss.mul(scale());
  }

  /// Divides the scale out. The result, a scalar on the gradients' device, is 1 if any is not finite and otherwise 0.
  [[nodiscard]] FULMEN_DETAIL_PREBUILT at::Tensor unscale(std::vector<at::Tensor> gradients) const {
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

  /// Returns the factor by which the scale has changed.
  FULMEN_DETAIL_PREBUILT double update(bool overflowed) {
    come_to_host();
    const bool grows = !overflowed && ++steady_updates_ >= options_.growth_interval;
    if (!overflowed && !grows) return 1;
    steady_updates_ = 0;
    const auto next = static_cast<float>(scale_ * (grows ? options_.growth_factor : options_.backoff_factor));
    // From 0 or infinity there would be no way back.
    return usable(next) ? double{next} / std::exchange(scale_, next) : 1;
  }

  /// The same, on the device of what `unscale` has returned.
  FULMEN_DETAIL_PREBUILT at::Tensor update(const at::Tensor& overflow) {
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

  [[nodiscard]] State state_dict() const {
    LossScaler read = *this;
    read.come_to_host();
    return {{"scale", read.scale_}, {"_growth_tracker", read.steady_updates_}};
  }

  void load_state_dict(const State& state) {
    const auto scale = state.at("scale").as<float>();
    if (!usable(scale)) throw StateError{fmt::format("the loss scale cannot be {}", scale)};
    steady_updates_ = saved_count(state, "_growth_tracker");
    scale_ = scale;
    on_device_.reset();
  }

 private:
  struct OnDevice {
    at::Tensor scale;
    at::Tensor steady_updates;
  };

  void come_to_host() {
    if (!on_device_) return;
    scale_ = on_device_->scale.item<float>();
    steady_updates_ = on_device_->steady_updates.item<std::int64_t>();
    on_device_.reset();
  }

  static bool usable(float scale) { return std::isnormal(scale) && scale > 0; }

  Fp16MixedOptions options_;
  float scale_;
  std::int64_t steady_updates_ = 0;
  std::optional<OnDevice> on_device_;  // counts in place of those two
};

}  // namespace detail
}  // namespace fulmen
