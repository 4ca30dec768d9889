#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/metrics/formula.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {
namespace detail {

struct Series;

}  // namespace detail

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
  friend struct detail::Series;

  void load_with_known_formula(const State& state);

  [[nodiscard]] at::Tensor statistics() const;

  void require_same_kind(const Metric& other) const;

  const MetricFormula* formula_ = nullptr;
  std::vector<at::Tensor> parts_;
  bool loaded_ = false;  // only computing shows whether a formula can use what a file gave
};

}  // namespace fulmen
