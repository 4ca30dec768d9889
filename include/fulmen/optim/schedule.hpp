#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace fulmen::optim {

/// What a schedule sees of one parameter group. Changes to `lr` and `momentum` reach the optimizer.
struct GroupRates {
  double initial_lr = 0;             ///< The rate before the schedule began.
  double lr = 0;                     ///< The present rate.
  std::optional<double> momentum{};  ///< The momentum or beta1, if the optimizer has one.
};

/// Sets rates by the step: `update` is called with 0 at the start, then with 1, 2 and so on. A schedule that remembers
/// anything else also has `state_dict` and `load_state_dict`. One that ends may tell when, by `total_steps()`.
template <class S>
concept Schedule =
    requires(S& schedule, std::int64_t step, std::span<GroupRates> groups) { schedule.update(step, groups); };

/// Sets rates by a monitored metric: `observe` is called with each new value.
template <class S>
concept MetricSchedule =
    requires(S& schedule, double metric, std::span<GroupRates> groups) { schedule.observe(metric, groups); };

/// An option with one value for all parameter groups, `0.1`, or one for each, `{0.1, 0.01}`.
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

struct ScheduleLength;

double step_fraction(std::int64_t step, std::int64_t steps);

void check_per_group(std::string_view owner, std::string_view option, const optim::PerGroup& given, std::size_t groups);

}  // namespace fulmen::detail
