#pragma once

#include <cstdint>
#include <utility>

#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/run/logbook.hpp>

// Brings logged values together across ranks, and hands them to the loggers.

namespace fulmen::detail {

template <class Parts>
LoggedValues logged_by_all_ranks(Parts& parts) {
  const LoggedValues& own = parts.state.logbook.current();
  if (parts.run.world_size() == 1) return own;
  return LoggedValues::merge(parts.accelerator.all_gather(own.state()), parts.run.global_rank());
}

template <class Parts>
void send_to_loggers([[maybe_unused]] Parts& parts, [[maybe_unused]] Metrics& report,
                     [[maybe_unused]] std::int64_t step) {
  if constexpr (callbacks_have_v<hooks::on_log_metrics, Parts>) {
    if (report.empty() || parts.run.sanity_checking() || parts.run.options().fast_dev_run > 0) return;
    if (!report.contains("epoch")) report["epoch"] = static_cast<double>(parts.run.current_epoch());
    notify_callbacks<hooks::on_log_metrics, CallbackOrder::ordinary, CallbackOrder::checkpoint>(
        parts, std::as_const(report), step);
  }
}

/// Reports the step values that are new. Ranks exchange them only in training, where all take equally many steps.
template <class Parts>
void report_step_values([[maybe_unused]] Parts& parts, [[maybe_unused]] std::int64_t step) {
  if constexpr (callbacks_have_v<hooks::on_log_metrics, Parts>) {
    Logbook& logbook = parts.state.logbook;
    Metrics report;
    if (logbook.is_evaluating() || parts.run.world_size() == 1) {
      logbook.report_steps(logbook.current(), report);
    } else {
      logbook.report_steps(logged_by_all_ranks(parts), report);
    }
    send_to_loggers(parts, report, step);
  }
}

template <class Callbacks>
inline constexpr bool listens_between_steps =
    any_callback_v<hooks::on_log_metrics, Callbacks> || any_callback_v<hooks::on_log_between_steps, Callbacks>;

/// Reports each value that the user's own loop has logged since the run last had its turn.
template <class Parts>
void report_between_steps([[maybe_unused]] Parts& parts) {
  if constexpr (listens_between_steps<typename Parts::Callbacks>) {
    if (!parts.state.logbook.has_queued()) return;
    for (auto& [all, for_loggers] : parts.state.logbook.take_queued()) {
      notify_callbacks<hooks::on_log_between_steps, CallbackOrder::ordinary, CallbackOrder::checkpoint>(
          parts, std::as_const(all));
      send_to_loggers(parts, for_loggers, parts.run.global_step());
    }
  }
}

/// The epoch values of one loop. They are collected before its closing hooks, which may read them, and again after,
/// since those may log more.
struct EpochValues {
  Metrics results;
  Metrics for_loggers;

  template <class Parts>
  void collect(Parts& parts) {
    parts.state.logbook.close_epoch(logged_by_all_ranks(parts), results, for_loggers);
  }
};

/// Reports the totals of what was logged after the last epoch.
template <class Parts>
void report_leftovers(Parts& parts) {
  if (parts.run.epoch_cut_short()) return;
  EpochValues leftovers;
  leftovers.collect(parts);
  send_to_loggers(parts, leftovers.for_loggers, last_update(parts.run));
}

}  // namespace fulmen::detail
