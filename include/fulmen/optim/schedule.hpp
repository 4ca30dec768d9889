#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/base/checks.hpp>

namespace fulmen::optim {

/// What a schedule sees of one parameter group. Changes to `lr` and `momentum` reach the optimizer.
struct GroupRates {
  double initial_lr = 0;             ///< The rate before the schedule began.
  double lr = 0;                     ///< The present rate.
  std::optional<double> momentum{};  ///< The momentum or beta1, if the optimizer has one.
};

/// Sets rates by the step. Its `update` is called with 0 at the start, then with 1, 2 and so on. One that remembers
/// anything else also has `state_dict` and `load_state_dict`. One that ends may tell when, by `total_steps()`.
template <class S>
concept Schedule =
    requires(S& schedule, std::int64_t step, std::span<GroupRates> groups) { schedule.update(step, groups); };

/// Sets rates by a monitored metric. Its `observe` is called with each new value.
template <class S>
concept MetricSchedule =
    requires(S& schedule, double metric, std::span<GroupRates> groups) { schedule.observe(metric, groups); };

/// One value for all parameter groups, or one for each. Write `0.1` or `{0.1, 0.01}`.
class PerGroup {
 public:
  PerGroup(double value) : values_{value} {}
  PerGroup(std::initializer_list<double> values) : values_(values) {}
  PerGroup(std::vector<double> values) : values_(std::move(values)) {}

  /// The values as given.
  [[nodiscard]] const std::vector<double>& values() const noexcept { return values_; }

  /// The value for one group.
  [[nodiscard]] double operator[](std::size_t group) const { return values_.at(values_.size() == 1 ? 0 : group); }

 private:
  std::vector<double> values_;
};

}  // namespace fulmen::optim

namespace fulmen::detail {

void check_per_group(std::string_view owner, std::string_view option, const optim::PerGroup& given, std::size_t groups);

template <class F>
concept RateFactor = std::is_invocable_r_v<double, F&, std::int64_t>;

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Sets each rate to its initial value times `factor(step)`.
template <class F>
class LambdaLR {
  static_assert(detail::RateFactor<F>, "fulmen: LambdaLR needs a callable from the step (std::int64_t) to a factor.");

 public:
  explicit LambdaLR(F factor) : factor_(std::move(factor)) {}

  /// Sets the rates for `step`.
  void update(std::int64_t step, std::span<GroupRates> groups) {
    const auto factor = static_cast<double>(factor_(step));
    detail::OptionChecks{"LambdaLR"}.not_negative("the factor", factor);
    for (GroupRates& group : groups) group.lr = group.initial_lr * factor;
  }

 private:
  F factor_;
};

}  // namespace fulmen::optim
