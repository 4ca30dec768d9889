#pragma once

#include <cstdint>
#include <optional>

#include <fulmen/trainer/update.hpp>

namespace fulmen::detail {

inline bool schedule_is_due(RunState& state, const optim::ScheduledOptions& options, std::int64_t optimizer_idx) {
  if (options.interval == Interval::epoch) return (state.position.epoch() + 1) % options.frequency == 0;
  return state.accumulation.optimizer(optimizer_idx).take_schedule_turn(options.frequency, state.position.batches());
}

/// A schedule that was sized in updates but advances by epochs would hardly leave its first rate.
void warn_if_sized_in_updates([[maybe_unused]] const auto& schedule, [[maybe_unused]] Interval interval,
                              [[maybe_unused]] const TrainerOptions& options) {
  if constexpr (requires { static_cast<std::int64_t>(schedule.total_steps()); }) {
    const auto steps = static_cast<std::int64_t>(schedule.total_steps());
    const bool too_long = options.max_epochs ? steps > *options.max_epochs : steps == options.max_steps.value_or(0);
    if (interval != Interval::epoch || !too_long || options.fast_dev_run > 0) return;
    warn(
        fmt::format("[Scheduled] the schedule has {} steps, but advances only once per epoch, so this fit will not "
                    "reach its end. To advance after each update, give Scheduled {{.interval = Interval::step}}.",
                    steps));
  }
}

/// Step values may differ between ranks or be missing on some, but their rates must agree: the first rank's value
/// counts.
template <class Parts>
std::optional<double> shared_monitor(Parts& parts, const optim::ScheduledOptions& options, std::int64_t& seen) {
  const auto own = [&] { return monitored(parts.run, "Scheduled", options.monitor, options.strict, seen); };
  if (parts.run.world_size() > 1) {
    const State offer = parts.run.metrics().contains(options.monitor) ? State{{"value", own()}} : State{};
    for (const State& rank : parts.accelerator.all_gather(offer)) {
      if (!rank.is_none()) return rank.at("value").as<std::optional<double>>();
    }
  }
  return own();
}

/// Advances the due schedules of one interval: those that follow a metric, or the others.
template <bool with_metric, class Parts>
void advance_schedules(Parts& parts, Interval interval) {
  parts.optimizers.for_each_entry([&]([[maybe_unused]] auto& entry, [[maybe_unused]] std::int64_t index) {
    if constexpr (with_metric ? requires { entry.advance(0.0), entry.takes_metric(); }
                              : requires { entry.advance(), entry.takes_metric(); }) {
      if (entry.takes_metric() != with_metric || entry.options.interval != interval ||
          !schedule_is_due(parts.state, entry.options, index))
        return;
      if constexpr (!with_metric) {
        entry.advance();
      } else if (const auto value =
                     shared_monitor(parts, entry.options, parts.state.accumulation.optimizer(index).seen_version())) {
        entry.advance(*value);
      }
    }
  });
}

}  // namespace fulmen::detail
