#pragma once

#include <cmath>
#include <concepts>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/autocast.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

class IpuStrategy;

/// The options of an `IpuPrecision`.
struct IpuPrecisionOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Multiplies the loss, and is divided out before the update. Automatic scaling starts here.
  double loss_scaling = 1;
};

/// An IPU's number formats. With 16 the inputs and matrix products are float16, and the weights stay as they are.
template <int bits = 32>
class IpuPrecision {
  static_assert(bits == 16 || bits == 32, "fulmen: an IPU computes in IpuPrecision<16> or IpuPrecision<32>.");

 public:
  /// The type of matrix products.
  static constexpr c10::ScalarType compute_type = bits == 16 ? c10::kHalf : c10::kFloat;
  static constexpr int precision = bits;  ///< Its bits.
  /// It leaves loss scaling to an IPU.
  template <class A, class S, class P>
  static constexpr bool works_with = std::derived_from<S, IpuStrategy>;

  IpuPrecision() = default;
  explicit IpuPrecision(const IpuPrecisionOptions& options) : first_scale_{options.loss_scaling} {
    detail::OptionChecks{"IpuPrecision"}.positive("loss_scaling", first_scale_);
  }

  /// The present loss scale.
  [[nodiscard]] double scale() const { return scale_; }

  /// A fit starts from `loss_scaling`.
  void connect(const RunContext& run) {
    if (run.entry_point() == Stage::fit) scale_ = first_scale_;
  }

  /// Casts floating inputs to float16.
  void convert_input(const RunContext& /*run*/, [[maybe_unused]] auto& batch) const {
    if constexpr (bits == 16) detail::cast_batch(batch, compute_type);
  }

  /// The scope of every step, in which float32 weights are cast down to meet float16 inputs.
  auto forward_context([[maybe_unused]] const RunContext& run) const {
    if constexpr (bits == 16) {
      return Autocast{run.device(), compute_type};
    } else {
      return detail::Nothing{};
    }
  }

  /// The loss scale.
  [[nodiscard]] State state_dict() const { return {{state_key, scale_}}; }
  /// Restores it, unless another precision wrote the state.
  void load_state_dict(const State& state) {
    const State* saved = state.find(state_key);
    if (saved == nullptr) return;
    const auto value = saved->as<double>();
    if (!std::isfinite(value) || value <= 0) throw StateError{"its loss scale is not a positive number"};
    scale_ = value;
  }

 private:
  friend class IpuStrategy;

  static constexpr const char* state_key = bits == 16 ? "loss_scaling_16" : "loss_scaling_32";

  double first_scale_ = 1;
  double scale_ = first_scale_;
};

}  // namespace fulmen
