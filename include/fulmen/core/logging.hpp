#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/core/count.hpp>
#include <fulmen/core/metric.hpp>
#include <fulmen/core/named.hpp>
#include <fulmen/core/number.hpp>

namespace fulmen {

// [log-options]
/// What becomes of a logged value.
struct LogOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool add_dataloader_idx = true;         ///< With several loaders, keeps their values apart by a suffix.
  std::optional<Count> batch_size{};      ///< The weight in the epoch's mean. By default, the batch's rows.
  bool logger = true;                     ///< Hands it to the loggers.
  std::optional<bool> on_epoch{};         ///< Reduces it over the epoch and all ranks. The default in evaluation.
  std::optional<bool> on_step{};          ///< Reports it as it is. The default in a training step.
  bool prog_bar = false;                  ///< Chooses it for the progress bar.
  Reduction reduce_fx = Reduction::mean;  ///< How the epoch's values combine.
  bool sync_dist = false;                 ///< Also reduces step values over ranks, whenever they are reported.
};
// [/log-options]

/// A number, a tensor of one element, or a `Metric`.
class ScalarValue {
 public:
  template <class Arithmetic>
    requires std::is_arithmetic_v<Arithmetic>
  ScalarValue(Arithmetic number) : number_{static_cast<double>(number)} {}
  ScalarValue(at::Tensor tensor) : tensor_{std::move(tensor)}, is_tensor_{true} {}
  ScalarValue(const Metric& metric)
      : tensor_{metric.empty() ? at::Tensor{} : metric.statistics()}, is_tensor_{true}, formula_{metric.formula_} {}

  /// The formula of a metric, or null.
  [[nodiscard]] const MetricFormula* formula() const { return formula_; }
  /// The tensor or the metric's statistics, or null for a number.
  [[nodiscard]] const at::Tensor* tensor() const { return is_tensor_ ? &tensor_ : nullptr; }
  /// Whether it really is a single value.
  [[nodiscard]] bool valid() const {
    return !is_tensor_ || formula_ != nullptr || (tensor_.defined() && tensor_.numel() == 1);
  }
  /// The value, which may mean waiting for a device.
  [[nodiscard]] double item() const {
    if (formula_ != nullptr) return Metric{*formula_, tensor_}.value();
    return is_tensor_ ? tensor_.item<double>() : number_;
  }

  /// A copy that later changes to the tensor do not reach.
  [[nodiscard]] ScalarValue snapshot() const {
    ScalarValue copy = *this;
    if (tensor_.defined()) copy.tensor_ = tensor_.detach().clone();
    return copy;
  }

 private:
  double number_ = 0;
  at::Tensor tensor_;
  bool is_tensor_ = false;
  const MetricFormula* formula_ = nullptr;
};

namespace detail {

struct LogCall {
  std::string name;
  ScalarValue value;
  LogOptions options;
};

/// Keeps the `log` calls of a module that must not write to the run itself, such as a replica on another thread.
using LogBuffer = std::vector<LogCall>;

}  // namespace detail
}  // namespace fulmen
