#pragma once

#include <algorithm>
#include <cstdint>

#include <fulmen/hooks/dispatch.hpp>

// Brings logged values together across ranks, and hands them to the loggers.

namespace fulmen::detail {

template <class Run>
LoggedValues logged_by_all_ranks(Run& run) {
  const LoggedValues& own = state_of(run).logbook.current();
  if (run.world_size() == 1) return own;
  return LoggedValues::merge(run.accelerator().all_gather(own.state()), run.global_rank());
}

template <class Run>
void send_to_loggers([[maybe_unused]] Run& run, [[maybe_unused]] Metrics& report, [[maybe_unused]] std::int64_t step) {
  if constexpr (callbacks_have_v<hooks::on_log_metrics, Run>) {
    if (report.empty() || run.sanity_checking() || run.options().fast_dev_run > 0) return;
    if (!report.contains("epoch")) report["epoch"] = static_cast<double>(run.current_epoch());
    notify_callbacks<hooks::on_log_metrics, CallbackOrder::ordinary, CallbackOrder::checkpoint>(
        run, std::as_const(report), step);
  }
}

/// Reports the step values that are new. Ranks exchange them only in training, where all take equally many steps.
template <class Run>
void report_step_values([[maybe_unused]] Run& run, [[maybe_unused]] std::int64_t step) {
  if constexpr (callbacks_have_v<hooks::on_log_metrics, Run>) {
    Logbook& logbook = state_of(run).logbook;
    Metrics report;
    if (logbook.evaluating || run.world_size() == 1) {
      logbook.report_steps(logbook.current(), report);
    } else {
      logbook.report_steps(logged_by_all_ranks(run), report);
    }
    send_to_loggers(run, report, step);
  }
}

/// The epoch values of one loop. They are collected before its closing hooks, which may read them, and again after,
/// since those may log more.
struct EpochValues {
  Metrics results;
  Metrics for_loggers;

  template <class Run>
  void collect(Run& run) {
    state_of(run).logbook.close_epoch(logged_by_all_ranks(run), results, for_loggers);
  }
};

}  // namespace fulmen::detail
