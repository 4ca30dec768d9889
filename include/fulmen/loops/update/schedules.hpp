#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <vector>

#include <fulmen/optim/access.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/run/monitor.hpp>

// When learning-rate schedules advance, and with which value of their monitor.

namespace fulmen::detail {

bool schedule_is_due(RunState& state, const optim::ScheduledOptions& options, std::int64_t optimizer_idx);

/// The most epochs that the run's limits allow. An epoch of unknown length is taken for one batch.
std::int64_t most_epochs(const RunState& state);

/// A schedule that was sized in updates but advances by epochs would hardly leave its first rate. So this throws if
/// a schedule has no `interval`, and its length or a first rate of 0 suggests that it counts updates.
template <class Entry>
void check_interval(Entry& entry, const RunState& state) {
  const TrainerOptions& options = state.setup.options;
  if (entry.options.interval || options.lightning_compatible) return;
  const bool is_doubtful = visit_schedule(entry.schedule, [&](const auto& schedule) {
    const std::int64_t length = ScheduleLength::of(schedule).value_or(0);
    const bool outlasts_run = length / 2 > most_epochs(state) || (length > 1 && length == options.max_steps);
    return requires { schedule.total_steps(); } || (outlasts_run && options.fast_dev_run == 0);
  });
  const auto is_zero = [](double rate) { return rate == 0; };
  const bool stands_still =
      std::ranges::all_of(optim::learning_rates(unwrap_optimizer(entry)), is_zero) &&
      !std::ranges::all_of(entry.state_dict().at("base_lrs").template as<std::vector<double>>(), is_zero);
  if (!is_doubtful && !stands_still) return;
  misconfigured(
      "[Scheduled] say what this schedule's steps are. For updates write Scheduled{{optimizer, schedule, {{.interval = "
      "Interval::step}}}}, and for epochs Interval::epoch.");
}

/// The monitor's value if it is new, and whether higher is better.
template <class Entry>
State monitor_of(const RunContext& run, Entry& entry, std::int64_t& seen) {
  const optim::ScheduledOptions& options = entry.options;
  const auto value = monitored(run, "Scheduled", options.monitor, options.strict, seen);
  const Mode mode = visit_schedule(entry.schedule, [&]<class S>([[maybe_unused]] const S& schedule) {
    if constexpr (std::derived_from<S, optim::ReduceLROnPlateau>) {
      if (value) return required_mode(run, "ReduceLROnPlateau", options.monitor, PlateauAccess::given_mode(schedule));
    }
    return Mode::min;
  });
  return {{"value", value}, {"rises", mode == Mode::max}};
}

/// Step values may differ between ranks or be missing on some, but their rates must agree: the first rank's value
/// counts.
template <class Parts, class Entry>
State shared_monitor(Parts& parts, Entry& entry, std::int64_t& seen) {
  if (parts.run.world_size() > 1) {
    const State offer =
        parts.run.metrics().contains(entry.options.monitor) ? monitor_of(parts.run, entry, seen) : State{};
    for (const State& rank : parts.accelerator.all_gather(offer)) {
      if (!rank.is_none()) return rank;
    }
  }
  return monitor_of(parts.run, entry, seen);
}

template <class Parts, class Entry>
void advance_by_metric(Parts& parts, Entry& entry, std::int64_t optimizer_idx) {
  const State monitor = shared_monitor(parts, entry, parts.state.accumulation.optimizer(optimizer_idx).seen_version());
  if (monitor.at("value").is_none()) return;
  visit_schedule(entry.schedule, [&]<class S>([[maybe_unused]] S& schedule) {
    if constexpr (std::derived_from<S, optim::ReduceLROnPlateau>)
      PlateauAccess::set_mode(schedule, monitor.at("rises").as<bool>() ? Mode::max : Mode::min);
  });
  entry.advance(monitor.at("value").as<double>());
}

/// Advances the due schedules of one interval: those that follow a metric, or the others.
template <bool with_metric, class Parts>
void advance_schedules(Parts& parts, Interval interval) {
  parts.optimizers.for_each_entry([&]([[maybe_unused]] auto& entry, [[maybe_unused]] std::int64_t index) {
    if constexpr (with_metric ? requires { entry.advance(0.0), entry.takes_metric(); }
                              : requires { entry.advance(), entry.takes_metric(); }) {
      if (entry.takes_metric() != with_metric || entry.options.interval.value_or(Interval::epoch) != interval ||
          !schedule_is_due(parts.state, entry.options, index))
        return;
      if constexpr (!with_metric) {
        entry.advance();
      } else {
        advance_by_metric(parts, entry, index);
      }
    }
  });
}

}  // namespace fulmen::detail
