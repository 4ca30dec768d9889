#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/interval.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/schedule_traits.hpp>
#include <fulmen/optim/schedule.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// The optimizer itself, out of a `Scheduled` and from behind pointers.
template <class Entry>
auto& unwrap_optimizer(Entry& entry) {
  if constexpr (requires {
                  entry.optimizer;
                  entry.schedule;
                }) {
    return unwrap_optimizer(entry.optimizer);
  } else if constexpr (requires { *entry; }) {
    if (!entry) misconfigured("[configure_optimizers] an optimizer is a null pointer. Construct it first.");
    return unwrap_optimizer(*entry);
  } else {
    return entry;
  }
}

}  // namespace fulmen::detail

namespace fulmen::optim {

/// When the trainer advances a schedule.
struct ScheduledOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count frequency = 1;                 ///< Advance once in this many intervals.
  std::optional<Interval> interval{};  ///< After epochs, or after updates. A schedule with a length must be told.
  std::string monitor{};               ///< The logged metric that a `MetricSchedule` follows.
  bool strict = true;                  ///< Whether a missing metric is an error.
};

/// An optimizer with its schedule, for `configure_optimizers` to return. A bare callable acts as `LambdaLR`.
template <class O, class S>
class Scheduled {
  static_assert(!detail::is_libtorch_scheduler_v<S>,
                "fulmen: LibTorch's schedulers refer to their optimizer and would dangle. Use one of fulmen::optim's, "
                "such as StepLR{{.gamma = 0.5, .step_size = 2}}.");
  static_assert(detail::is_libtorch_scheduler_v<S> || Schedule<S> || MetricSchedule<S> || detail::RateFactor<S>,
                "fulmen: Scheduled takes an optimizer, then a schedule: one of fulmen::optim's, a callable from the "
                "step to a factor, or a class with update(std::int64_t step, std::span<GroupRates> groups).");

 public:
  /// Whether `advance` always takes the monitored metric.
  static constexpr bool needs_metric = MetricSchedule<S> && !detail::ScheduleChoice<S>;

  O optimizer;               ///< The optimizer, or a pointer to it.
  S schedule;                ///< The schedule.
  ScheduledOptions options;  ///< When to advance.

  Scheduled(O its_optimizer, S its_schedule, ScheduledOptions its_options = {})
      : optimizer(std::move(its_optimizer)), schedule(std::move(its_schedule)), options(std::move(its_options)) {}

  /// Whether `advance` takes the metric. An `AnySchedule` knows that only at run time.
  [[nodiscard]] bool takes_metric() const {
    if constexpr (detail::ScheduleChoice<S>) {
      return schedule.takes_metric();
    } else {
      return needs_metric;
    }
  }

  /// Checks the options and applies step 0. A schedule that has started or been loaded is left as it is.
  void start() {
    detail::OptionChecks{"Scheduled"}.at_least("frequency", options.frequency, 1);
    if (takes_metric() && options.monitor.empty()) {
      detail::misconfigured(R"([Scheduled] this schedule follows a metric. Name it: {{.monitor = "val_loss"}}.)");
    }
    if (!rates_.empty()) return;
    read_rates();
    update(0);
    write_rates();
  }

  /// Moves on by one step of the schedule.
  void advance()
    requires(!needs_metric)
  {
    if (takes_metric()) detail::misconfigured("[Scheduled] this schedule follows a metric. Call advance(metric).");
    if (has_ended()) return;
    begin_advance();
    write_rates();
  }

  /// Moves on by one step, given the latest value of the metric.
  void advance(double metric)
    requires MetricSchedule<S>
  {
    if (has_ended()) return;
    begin_advance();
    schedule.observe(metric, std::span{rates_});
    write_rates();
  }

  /// The schedule's progress, under PyTorch's names. The present rates belong to the optimizer's state.
  [[nodiscard]] State state_dict() const {
    State state;
    if constexpr (has_state) state = schedule.state_dict();
    std::vector<double> initial;
    initial.reserve(rates_.size());
    for (const GroupRates& group : rates_) initial.push_back(group.initial_lr);
    state["last_epoch"] = step_;
    state["base_lrs"] = initial;
    if (length()) state["length"] = length();
    return state;
  }

  /// Restores that progress, or throws `StateError` and changes nothing. If the schedule now has another length, the
  /// rates move to where it would have brought them, so load the optimizer first.
  void load_state_dict(const State& state) {
    const auto step = detail::saved_count(state, "last_epoch");
    const auto initial = state.at("base_lrs").as<std::vector<double>>();
    if (initial.size() > std::size(groups())) {
      throw StateError{fmt::format("[Scheduled] the state has {} parameter groups, the optimizer has {}.",
                                   initial.size(), std::size(groups()))};
    }
    const auto saved_length = detail::saved_or<std::optional<std::int64_t>>(state, "length", {});
    if constexpr (has_state) schedule.load_state_dict(state);
    step_ = step;
    rates_.clear();
    for (const double lr : initial) rates_.push_back({.initial_lr = lr});
    if (length() && length() != saved_length) follow_new_length(saved_length);
  }

  /// Goes on as if each group had begun at the rate that is given for it. Call it after `load_state_dict`.
  void rebase(const std::vector<std::optional<double>>& initial_rates) {
    if (has_ended()) return;
    read_rates();
    std::vector<GroupRates> wanted = rates_;
    for (std::size_t i = 0; i < std::min(initial_rates.size(), rates_.size()); ++i) {
      const double before = std::exchange(rates_[i].initial_lr, initial_rates[i].value_or(rates_[i].initial_lr));
      rates_[i].lr = before > 0 ? rates_[i].lr / before * rates_[i].initial_lr : rates_[i].initial_lr;
    }
    if (!takes_metric() && (!has_state || detail::ScheduleChoice<S>)) replay();
    for (std::size_t i = 0; i < std::min(initial_rates.size(), rates_.size()); ++i) {
      if (initial_rates[i]) wanted[i] = rates_[i];
    }
    rates_ = std::move(wanted);
    write_rates();
  }

 private:
  static constexpr std::int64_t max_replayed_steps = 1'000'000'000;
  static constexpr bool has_state = requires(S& stateful) { stateful.state_dict(); };

  /// A schedule around a `Handover` is for its first optimizer.
  decltype(auto) groups() {
    if constexpr (auto& own = detail::unwrap_optimizer(optimizer); detail::Specializes<decltype(own), Handover>) {
      return own.first().param_groups();
    } else {
      return own.param_groups();
    }
  }

  [[nodiscard]] bool has_ended() {
    if constexpr ([[maybe_unused]] auto& own = detail::unwrap_optimizer(optimizer);
                  detail::Specializes<decltype(own), Handover>) {
      return own.has_handed_over();
    } else {
      return false;
    }
  }

  [[nodiscard]] std::optional<std::int64_t> length() const {
    return detail::visit_schedule(schedule, [](const auto& own) { return detail::ScheduleLength::of(own); });
  }

  /// Takes the rates from their initial values to the present step.
  void replay() {
    if (step_ > max_replayed_steps) return;
    for (GroupRates& group : rates_) group.lr = group.initial_lr;
    for (std::int64_t step = 0; step <= step_; ++step) update(step);
  }

  /// The saved rates belong to the old length. At its end they are often 0, from where a schedule would never rise.
  void follow_new_length(std::optional<std::int64_t> old_length) {
    if (rates_.empty() || step_ > max_replayed_steps || (!old_length && step_ >= length())) return;
    read_rates();
    const std::vector<GroupRates> saved = rates_;
    if (!old_length) {  // the state does not tell, but a schedule that had ended is at 0, or does not move any more
      update(step_ + 1);
      const bool had_ended =
          saved.front().lr < 1e-4 * saved.front().initial_lr || rates_.front().lr == saved.front().lr;
      rates_ = saved;
      if (!had_ended) return;
    }
    replay();
    if (!old_length && rates_.front().lr == saved.front().lr) return;
    write_rates();
    warn(fmt::format(
        "[Scheduled] the schedule had {} steps when it was saved, and now has {}. It goes on from step {} of the "
        "new one, so the rate moves from {:.3g} to {:.3g}.",
        old_length.value_or(step_), *length(), step_, saved.front().lr, rates_.front().lr));
  }

  void begin_advance() {
    start();
    read_rates();
    const auto is_still = [](const GroupRates& group) { return group.lr == 0; };
    if (length() && step_ > length() && std::ranges::all_of(rates_, is_still) && !std::exchange(warned_of_end_, true)) {
      warn(fmt::format(
          "[Scheduled] the schedule ended at step {}, so training goes on at rate 0. Make it cover the whole run.",
          *length()));
    }
    update(step_ + 1);
    ++step_;
  }

  void update([[maybe_unused]] std::int64_t step) {
    if constexpr (Schedule<S>) {
      schedule.update(step, std::span{rates_});
    } else if constexpr (!needs_metric) {
      LambdaLR{std::ref(schedule)}.update(step, rates_);
    }
  }

  void read_rates() {
    std::size_t i = 0;
    for (auto& group : groups()) {
      const double lr = detail::group_lr(group);
      if (i == rates_.size()) rates_.push_back({.initial_lr = lr});
      if (const double* momentum = detail::group_momentum(group)) rates_[i].momentum = *momentum;
      rates_[i++].lr = lr;
    }
  }

  void write_rates() {
    std::size_t i = 0;
    for (auto& group : groups()) {
      const GroupRates& rates = rates_[i++];
      detail::set_group_lr(group, rates.lr);
      if (double* momentum = detail::group_momentum(group)) *momentum = rates.momentum.value_or(*momentum);
    }
  }

  std::vector<GroupRates> rates_;
  std::int64_t step_ = 0;
  bool warned_of_end_ = false;
};

}  // namespace fulmen::optim
