#pragma once

#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/mode.hpp>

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

  /// `name` must outlive the formula, as a literal does. `better` serves those who monitor it without a `mode`.
  MetricFormula(const char* name, Compute compute, Merge merge = sum, std::optional<Mode> better = {}) noexcept;
  MetricFormula(const MetricFormula&) = delete;
  MetricFormula& operator=(const MetricFormula&) = delete;
  ~MetricFormula();

 private:
  friend class Metric;
  friend class ScalarValue;
  friend struct detail::StockFormulas;

  static const MetricFormula* find(std::string_view name);

  static std::vector<const MetricFormula*>& known();

  static std::mutex& mutex();

  std::string_view name_;
  Compute compute_;
  Merge merge_;
  std::optional<Mode> better_;
  const MetricFormula* in_lightning_ = this;  // what `lightning_compatible` logs in its place
};

}  // namespace fulmen
