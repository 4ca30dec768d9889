#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <fulmen/metrics/metric.hpp>

namespace fulmen {

/// A number, a tensor of one element, or a `Metric`.
class ScalarValue {
 public:
  template <class Arithmetic>
    requires std::is_arithmetic_v<Arithmetic>
  ScalarValue(Arithmetic number) : number_{static_cast<double>(number)} {}
  ScalarValue(at::Tensor tensor) : tensor_{std::move(tensor)} {}
  ScalarValue(const Metric& metric)
      : tensor_{metric.empty() ? at::Tensor{} : metric.statistics()}, formula_{metric.formula_} {}

  /// The value, which may mean waiting for a device.
  [[nodiscard]] double item() const {
    if (!tensor_) return number_;
    return is_metric() ? metric().value() : tensor_->item<double>();
  }

  /// The tensor, or a metric's statistics. Null for a number.
  [[nodiscard]] at::Tensor* tensor() { return tensor_ ? &*tensor_ : nullptr; }
  [[nodiscard]] const at::Tensor* tensor() const { return tensor_ ? &*tensor_ : nullptr; }
  /// Whether it was made from a `Metric`.
  [[nodiscard]] bool is_metric() const { return formula_ != nullptr; }
  /// That metric, or an empty one.
  [[nodiscard]] Metric metric() const { return is_metric() ? Metric{*formula_, *tensor_} : Metric{}; }

 private:
  friend class RunContext;

  [[nodiscard]] ScalarValue as_in_lightning() const {
    ScalarValue value = *this;
    if (is_metric()) value.formula_ = formula_->in_lightning_;
    return value;
  }

  double number_ = 0;
  std::optional<at::Tensor> tensor_;
  const MetricFormula* formula_ = nullptr;
};

namespace detail {

inline bool is_single(const ScalarValue& value) {
  const at::Tensor* tensor = value.tensor();
  return tensor == nullptr || value.is_metric() || (tensor->defined() && tensor->numel() == 1);
}

template <class T>
concept Unloggable = !std::is_convertible_v<const T&, ScalarValue>;

template <class T>
constexpr void refuse_to_log() {
  static_assert(sizeof(T) == 0,
                "fulmen: log takes a number, a tensor of one element or a metric. Log several values under several "
                "names, and text with save_hyperparameters.");
}

/// A copy that later changes to the tensor do not reach.
inline ScalarValue snapshot_of(ScalarValue value) {
  const c10::NoGradGuard no_grad;
  if (at::Tensor* tensor = value.tensor(); tensor != nullptr && tensor->defined()) *tensor = tensor->clone();
  return value;
}

}  // namespace detail

}  // namespace fulmen
