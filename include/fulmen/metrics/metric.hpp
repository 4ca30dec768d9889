#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/mode.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

namespace detail {
struct StockFormulas;
}  // namespace detail

/// How a kind of metric gets from statistics to a value. Define each one once, at namespace scope: a state that comes
/// from a checkpoint or another rank finds its formula by name.
class MetricFormula {
 public:
  /// From float64 statistics on the CPU to the value.
  using Compute = at::Tensor (*)(const at::Tensor& statistics);
  /// From the statistics of two sets of samples to those of their union. It must leave its arguments unchanged.
  using Merge = at::Tensor (*)(const at::Tensor& left, const at::Tensor& right);

  /// The `Merge` of statistics that add up.
  static at::Tensor sum(const at::Tensor& left, const at::Tensor& right) { return left.add(right); }
  /// The `Merge` of statistics that are a row per sample, all of which are kept.
  static constexpr Merge concatenate = nullptr;

  /// `name` must outlive the formula, as a literal does. `better` is for monitors that are given no `mode`.
  MetricFormula(const char* name, Compute compute, Merge merge = sum, std::optional<Mode> better = {}) noexcept;
  MetricFormula(const MetricFormula&) = delete;
  MetricFormula& operator=(const MetricFormula&) = delete;
  ~MetricFormula();

 private:
  friend class Metric;
  friend class ScalarValue;
  friend struct detail::StockFormulas;

  static const MetricFormula* find(std::string_view name);

  std::string_view name_;
  Compute compute_;
  Merge merge_;
  std::optional<Mode> better_;
  const MetricFormula* in_lightning_ = this;  // what `lightning_compatible` logs in its place
};

/// The statistics of some samples, with the formula that evaluates them. Adding two gives the metric of all their
/// samples together, which is not the mean of their values. Only `compute` and `value` read a tensor.
class Metric {
 public:
  /// The metric of no batch at all, to add to.
  Metric() = default;

  Metric(const MetricFormula& formula, const at::Tensor& statistics);

  /// Whether no batch has been added.
  [[nodiscard]] bool empty() const noexcept { return parts_.empty(); }

  /// Takes in the samples of `other`, which must be of the same kind.
  Metric& operator+=(Metric other);

  friend Metric operator+(Metric left, Metric right) { return std::move(left += std::move(right)); }

  /// The value as a float64 tensor on the CPU: a scalar, a value per class, or a matrix.
  [[nodiscard]] at::Tensor compute() const;

  /// The value of a metric that is one number.
  [[nodiscard]] double value() const;

  /// Whether a higher or a lower value is better, if its formula knows.
  [[nodiscard]] std::optional<Mode> better() const { return empty() ? std::nullopt : formula_->better_; }

  /// What a checkpoint or another rank needs.
  [[nodiscard]] State state_dict() const;

  /// Becomes the metric that gave `state`.
  void load_state_dict(const State& state);

 private:
  friend class ScalarValue;

  [[nodiscard]] at::Tensor statistics() const;

  void require_same_kind(const Metric& other) const;

  const MetricFormula* formula_ = nullptr;
  std::vector<at::Tensor> parts_;
  bool loaded_ = false;  // only computing shows whether a formula can use what a file gave
};

}  // namespace fulmen
