#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/mode.hpp>

namespace fulmen {

namespace detail {
struct StockFormulas;
}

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
  MetricFormula(const char* name, Compute compute, Merge merge = sum, std::optional<Mode> better = {}) noexcept
      : name_{name}, compute_{compute}, merge_{merge}, better_{better} {
    const std::scoped_lock lock{mutex()};
    known().push_back(this);
  }
  MetricFormula(const MetricFormula&) = delete;
  MetricFormula& operator=(const MetricFormula&) = delete;
  ~MetricFormula() {
    const std::scoped_lock lock{mutex()};
    std::erase(known(), this);
  }

 private:
  friend class Metric;
  friend class ScalarValue;
  friend struct detail::StockFormulas;

  static const MetricFormula* find(std::string_view name) {
    const std::scoped_lock lock{mutex()};
    const auto found = std::ranges::find(known(), name, &MetricFormula::name_);
    return found != known().end() ? *found : nullptr;
  }

  static std::vector<const MetricFormula*>& known() {
    static std::vector<const MetricFormula*> formulas;
    return formulas;
  }

  static std::mutex& mutex() {
    static std::mutex guard;
    return guard;
  }

  std::string_view name_;
  Compute compute_;
  Merge merge_;
  std::optional<Mode> better_;
  const MetricFormula* in_lightning_ = this;  // what `lightning_compatible` logs in its place
};

}  // namespace fulmen
