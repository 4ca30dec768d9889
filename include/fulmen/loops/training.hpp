#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include <torch/csrc/autograd/anomaly_mode.h>

#include <fulmen/loops/reporting.hpp>
#include <fulmen/loops/update/automatic.hpp>
#include <fulmen/loops/update/manual.hpp>
#include <fulmen/loops/update/schedules.hpp>
#include <fulmen/resume/batch_start.hpp>
#include <fulmen/resume/random_streams.hpp>
#include <fulmen/resume/repeats.hpp>
#include <fulmen/resume/saving.hpp>

// The pieces of training that `fit` and a user's own loop share. Each is a move of the state machine in
// run/position.hpp, with the hooks that go with it.

namespace fulmen::detail {

/// Whether training is to end. All ranks ask together, and get the same answer.
template <class Parts>
bool agree_to_stop(Parts& parts) {
  report_between_steps(parts);
  Stops& stops = parts.state.stops;
  stops.agree(parts.policies.share_stop_requests(stops.own()));
  return stops.reason() != StopReason::none;
}

template <class Parts>
void start_training(Parts& parts) {
  Position& position = parts.state.position;
  if (position.has_started()) return;
  position.start_training();
  const SetupStream setting_up{parts.state};
  notify_of_start<hooks::on_train_start>(parts);
  parts.record.module_changes.start_training(parts.module);
  notify_callbacks<hooks::on_train_start, CallbackOrder::checkpoint>(parts);
  if (!parts.module.is_training() && parts.run.is_global_zero()) {
    warn(
        "training starts with the module in eval mode, so dropout is off and batch statistics stand still. If that is "
        "not meant, call train() on it first.");
  }
}

template <class Parts>
void start_epoch(Parts& parts) {
  RunState& state = parts.state;
  state.stops.start_epoch();
  parts.record.wind_down = {};
  state.position.start_epoch();
  state.accumulation.enter_epoch(state.position.epoch());
  notify<hooks::on_train_epoch_start>(parts);
}

/// Counts an attempted update, and advances the schedules that go with it.
template <class Parts>
void count_update(Parts& parts) {
  parts.state.position.count_update();
  advance_schedules<false>(parts, Interval::step);
}

template <class Parts>
void report_update([[maybe_unused]] Parts& parts) {
  if constexpr (callbacks_have_v<hooks::on_log_metrics, Parts>) {
    const RunContext& run = parts.run;
    if (run.global_step() % run.options().log_every_n_steps == 0) report_step_values(parts, last_update(run));
  }
}

/// Copies what is needed to undo the next batch after an exception. Call it before that batch is fetched.
template <class Parts>
void mark_batch_start([[maybe_unused]] Parts& parts) {
  if constexpr (takes_batches_back_v<Parts>) parts.batch_start.keep(parts);
}

/// Trains on one batch. At most `remaining` batches are left in the epoch, this one included.
template <class Parts, class Batch>
StepResult train_batch(Parts& parts, Batch fetched, std::int64_t remaining) {
  constexpr bool manual = is_manual_v<typename Parts::ModuleType>;
  constexpr std::int64_t loader = 0;
  RunState& state = parts.state;
  Position& position = state.position;
  Accumulation& accumulation = state.accumulation;
  const bool guards_buffers = parts.run.options().on_non_finite != NonFinite::warn;
  report_between_steps(parts);
  const std::int64_t batch_idx = state.loop.batch_idx = position.batches();
  const std::int64_t until_update = accumulation.start_batch(position.window_batches(), remaining);
  auto batch = transfer(parts, std::move(fetched));
  notify<hooks::on_train_batch_start>(parts, batch, batch_idx, loader);

  if (guards_buffers) parts.buffers_before.keep(parts.module, position.epoch());
  StepResult result;
  auto output = [&] {
    const auto updating = accumulation.in_update();
    std::optional<torch::autograd::DetectAnomalyGuard> anomalies;
    if (parts.run.options().detect_anomaly) anomalies.emplace();
    if constexpr (manual) {
      return optimize_manually(parts, batch, result);
    } else {
      return optimize_automatically(parts, batch, until_update, result);
    }
  }();
  if (const at::Tensor was_spoiled = parts.buffers_before.put_back_if_spoiled(result.loss); was_spoiled.defined())
    state.loss_watch.observe(was_spoiled, present_step(parts.run, LossWatch::Subject::buffer));
  if (accumulation.closes_window()) parts.policies.share_buffers();
  if constexpr (takes_batches_back_v<Parts>) parts.batch_start.forget();
  position.count_batch(/*is_last=*/remaining == 1, /*joins_window=*/!manual);
  state.training_data.rows.count_batch();
  if (accumulation.closes_window()) count_update(parts);
  if (position.is_exhausted()) advance_schedules<false>(parts, Interval::epoch);

  using End = hooks::on_train_batch_end;
  constexpr bool kept = module_has_v<hooks::training_epoch_end, Parts>;
  constexpr bool kept_first = kept && std::is_copy_constructible_v<decltype(output)>;  // so that a checkpoint has it
  if constexpr (kept || anyone_has_v<End, Parts>) detach_output(output);
  if constexpr (kept_first) parts.outputs.keep(output);
  notify_before_checkpoints<End>(parts, std::as_const(output), batch, batch_idx, loader);
  if (accumulation.closes_window()) report_update(parts);
  notify_callbacks<End, CallbackOrder::checkpoint>(parts, std::as_const(output), batch, batch_idx, loader);
  if constexpr (kept && !kept_first) parts.outputs.keep(std::move(output));
  state.loop.batch_idx = position.batches();
  require_progress(parts);
  return result;
}

/// What follows a batch once its validation, if any, is over.
template <class Parts>
void end_batch(Parts& parts) {
  if (!parts.state.position.is_after_batch()) return;
  advance_schedules<true>(parts, Interval::step);
  parts.state.position.end_batch();
}

/// The data ended without notice. This does what its last batch would have done: the short window's update, and the
/// epoch's schedules.
template <class Parts>
void exhaust_data(Parts& parts, bool may_validate) {
  RunState& state = parts.state;
  if (state.position.window_batches() > 0) {
    const auto updating = state.accumulation.in_update();
    state.accumulation.settle_window(/*closed=*/true);
    parts.optimizers.for_each([&](auto& optimizer, std::int64_t optimizer_idx) {
      update(parts, optimizer, optimizer_idx, [] { return at::Tensor{}; });
    });
    count_update(parts);
    report_update(parts);
  }
  state.position.exhaust_data(may_validate);
  advance_schedules<false>(parts, Interval::epoch);
}

/// Calls `action` with the hooks that run when an epoch is cut short, as its template arguments.
template <class Action>
void with_closing_hooks(Action action) {
  action.template operator()<hooks::on_train_epoch_end, hooks::training_epoch_end, hooks::on_validation_epoch_end,
                             hooks::validation_epoch_end, hooks::on_validation_end>();
}

/// Notes where a stop finds the epoch, for checkpoints that are written while it winds down.
template <class Parts>
void cut_epoch_short(Parts& parts) {
  Stops& stops = parts.state.stops;
  if (stops.state_at_stop()) return;
  report_between_steps(parts);
  stops.cut_epoch_short(loop_state(describe(parts)));
  if (stops.agreed().contains(StopReason::signal)) return;  // no hook closes that epoch
  with_closing_hooks([&]<class... Hooks>() { watch_wind_down<Hooks...>(parts, /*closes_epoch=*/true); });
}

inline void warn_if_never_stepped(const RunContext& run) {
  if (run.current_epoch() > 0 || run.global_step() > 0 || run.gradient_window().weight == 0) return;
  warn(
      "the epoch ran backward, but never optimizers.step(i). Calling step on an optimizer itself passes by unscaling, "
      "hooks and global_step.");
}

/// Runs whatever is left of an epoch's end.
template <class Parts>
void end_epoch(Parts& parts, bool counts = true) {
  using End = hooks::on_train_epoch_end;
  RunState& state = parts.state;
  Position& position = state.position;
  const bool cut_short = parts.run.epoch_cut_short();
  EpochValues epoch;
  report_between_steps(parts);
  state.loss_watch.flush();
  require_progress(parts);
  if constexpr (is_manual_v<typename Parts::ModuleType>) warn_if_never_stepped(parts.run);
  // After a signal it is the resumed run that ends the epoch, so that its closing hooks take effect exactly once.
  const bool left_to_resume = cut_short && state.stops.agreed().contains(StopReason::signal);
  if (!left_to_resume && !position.is_ending_epoch()) {
    position.end_batches();
    parts.policies.share_buffers();
    epoch.collect(parts);
    parts.outputs.deliver(parts);
    notify_callbacks<End, CallbackOrder::ordinary>(parts);
    notify_module_and_policies<End>(parts);
  }
  if (!left_to_resume && position.next() == Next::epoch_monitors) {
    // Lightning does this after its checkpoint, and so loses it on resuming.
    epoch.collect(parts);
    if (!cut_short) advance_schedules<true>(parts, Interval::epoch);
    position.pass_epoch_monitors();
    notify_callbacks<End, CallbackOrder::monitor>(parts);
    epoch.collect(parts);
    send_to_loggers(parts, epoch.for_loggers, last_update(parts.run));
    notify_callbacks<End, CallbackOrder::checkpoint>(parts);
  }
  with_closing_hooks([&]<class... Hooks>() { stop_watching_wind_down<Hooks...>(parts); });
  position.end_epoch(counts);
  state.loop.batch_idx = 0;
  state.training_data.end_epoch();
}

template <class Parts>
void end_training(Parts& parts) {
  using End = hooks::on_train_end;
  parts.policies.share_buffers();
  parts.policies.post_training();
  parts.state.loss_watch.report_total();
  if constexpr (anyone_may_leave_trace<Parts, End>) parts.record.wind_down.loop = loop_state(describe(parts));
  watch_wind_down<End>(parts, /*closes_epoch=*/false);
  notify_before_checkpoints<End>(parts);
  stop_watching_wind_down<End>(parts);
  notify_callbacks<End, CallbackOrder::checkpoint>(parts);
}

}  // namespace fulmen::detail
