#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/tensor/state.hpp>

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

/// Dynamic loss scaling. The scale is a float32, as PyTorch's is. It stays on the GPU if its last update was made
/// there.
class LossScaler {
 public:
  explicit LossScaler(const Fp16MixedOptions& options);

  [[nodiscard]] const Fp16MixedOptions& options() const { return options_; }
  [[nodiscard]] double scale() const { return on_device_ ? on_device_->scale.item<double>() : scale_; }
  void reset() { *this = LossScaler{options_}; }

  [[nodiscard]] at::Tensor scaled(const at::Tensor& loss) const;

  /// Divides the scale out. The result, a scalar on the gradients' device, is 1 if any is not finite and otherwise 0.
  [[nodiscard]] at::Tensor unscale(std::vector<at::Tensor> gradients) const;

  /// Returns the factor by which the scale has changed.
  double update(bool overflowed);

  /// The same, on the device of what `unscale` has returned.
  at::Tensor update(const at::Tensor& overflow);

  [[nodiscard]] State state_dict() const;

  void load_state_dict(const State& state);

 private:
  struct OnDevice {
    at::Tensor scale;
    at::Tensor steady_updates;
  };

  void come_to_host();

  static bool usable(float scale);

  Fp16MixedOptions options_;
  float scale_;
  std::int64_t steady_updates_ = 0;
  std::optional<OnDevice> on_device_;  // if set, it replaces scale_ and steady_updates_
};

}  // namespace detail
}  // namespace fulmen
