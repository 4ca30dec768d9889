#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/core/holders.hpp>
#include <fulmen/loops/automatic.hpp>
#include <fulmen/loops/loop_state.hpp>
#include <fulmen/loops/manual.hpp>
#include <fulmen/loops/reporting.hpp>
#include <fulmen/loops/schedules.hpp>

// The pieces of training that `fit` and a host's own loop share. Each notes in `Progress::next` what is left to do
// before it calls a hook that may write a checkpoint.

namespace fulmen::detail {

/// The outputs for `training_epoch_end`. Their type depends on the batches, which a `Run` does not know in advance.
template <class Run>
class TrainingOutputs {
 public:
  template <class Output>
  void keep(Output output) {
    using List = std::vector<Kept<Output>>;
    if (!is_present(output)) return;
    if (!list_) {
      list_ = std::make_shared<List>();
      deliver_ = &deliver_as<List>;
    } else if (deliver_ != &deliver_as<List>) {
      misconfigured("[training_step] returned two types in one epoch, but training_epoch_end takes one list.");
    }
    static_cast<List*>(list_.get())->push_back(without_optional(std::move(output)));
  }

  void deliver(Run& run) {
    if (const auto list = std::exchange(list_, nullptr)) deliver_(run, list.get());
  }

 private:
  template <class List>
  static void deliver_as(Run& run, void* list) {
    call_on<hooks::training_epoch_end>(run, run.module(), *static_cast<List*>(list));
  }

  std::shared_ptr<void> list_;
  void (*deliver_)(Run&, void*) = nullptr;
};

/// Whether training is to end. All ranks ask together, and get the same answer.
template <class Run>
bool agree_to_stop(Run& run) {
  RunState& state = state_of(run);
  state.agreed_stops = run.accelerator().share_stop_requests(state.local_stops());
  return state.stop_reason() != StopReason::none;
}

template <class Run>
void start_training(Run& run) {
  RunState& state = state_of(run);
  if (std::exchange(state.training_started, true)) return;
  if (state.resumed) {
    without_consuming_randomness(run.device(), [&] { notify<hooks::on_train_start>(run); });
  } else {
    notify<hooks::on_train_start>(run);
  }
  if (!run.module().is_training() && run.is_global_zero()) {
    warn(
        "training starts with the module in eval mode, so dropout is off and batch statistics stand still. If that is "
        "not meant, call train() on it first.");
  }
}

template <class Run>
void start_epoch(Run& run) {
  RunState& state = state_of(run);
  state.at_stop.reset();
  state.progress.next = Next::batch;
  state.progress.window_batches = 0;
  state.accumulate = state.accumulation.at(run.current_epoch());
  notify<hooks::on_train_epoch_start>(run);
}

/// Counts an attempted update, and advances the schedules that go with it.
template <class Run>
void count_update(Run& run) {
  Progress& progress = state_of(run).progress;
  ++progress.global_step;
  progress.window_batches = 0;
  advance_schedules<false>(run, Interval::step);
}

template <class Run>
void report_update(Run& run) {
  if constexpr (callbacks_have_v<hooks::on_log_metrics, Run>) {
    if (run.global_step() % run.options().log_every_n_steps == 0) report_step_values(run, last_update(run));
  }
}

/// Trains on one batch. At most `remaining` batches are left in the epoch, this one included.
template <class Run, class Batch>
StepResult train_batch(Run& run, Batch fetched, std::int64_t remaining) {
  RunState& state = state_of(run);
  Progress& progress = state.progress;
  const std::int64_t batch_idx = state.batch_idx = progress.batches;
  constexpr std::int64_t loader = 0;
  const std::int64_t until_update = std::clamp<std::int64_t>(state.accumulate - progress.window_batches, 1, remaining);
  state.closes_window = until_update == 1;

  auto batch = transfer(run, std::move(fetched));
  notify<hooks::on_train_batch_start>(run, batch, batch_idx, loader);
  StepResult result;
  auto output = [&] {
    const ScopedValue in_update{state.in_update, true};
    if constexpr (is_manual_v<typename Run::ModuleType>) {
      return optimize_manually(run, batch, result);
    } else {
      return optimize_automatically(run, batch, until_update, result);
    }
  }();

  ++progress.batches;
  ++progress.total_batches;
  if constexpr (!is_manual_v<typename Run::ModuleType>) ++progress.window_batches;
  progress.exhausted = remaining == 1;
  progress.next = Next::validation;
  if (state.closes_window) count_update(run);
  if (progress.exhausted) advance_schedules<false>(run, Interval::epoch);

  using End = hooks::on_train_batch_end;
  constexpr bool kept = module_has_v<hooks::training_epoch_end, Run>;
  if constexpr (kept || anyone_has_v<End, Run>) detach_output(output);
  notify_before_checkpoints<End>(run, std::as_const(output), batch, batch_idx, loader);
  if (state.closes_window) report_update(run);
  notify_callbacks<End, CallbackOrder::checkpoint>(run, std::as_const(output), batch, batch_idx, loader);
  if constexpr (kept) Inside::parts(run).outputs.keep(std::move(output));
  state.batch_idx = progress.batches;
  return result;
}

/// What follows a batch once its validation, if any, is over.
template <class Run>
void finish_batch(Run& run) {
  Progress& progress = state_of(run).progress;
  if (progress.next != Next::validation && progress.next != Next::step_plateaus) return;
  advance_schedules<true>(run, Interval::step);
  progress.next = Next::batch;
}

/// The data ended without notice. This does what its last batch would have done: the short window's update, and the
/// epoch's schedules.
template <class Run>
void exhaust_epoch(Run& run) {
  RunState& state = state_of(run);
  if (state.progress.window_batches > 0) {
    const ScopedValue in_update{state.in_update, true};
    state.closes_window = true;
    run.optimizers().for_each([&](auto& optimizer, std::int64_t optimizer_idx) {
      update(run, optimizer, optimizer_idx, [] { return at::Tensor{}; });
    });
    count_update(run);
    report_update(run);
  }
  state.progress.exhausted = true;
  state.progress.next = Next::step_plateaus;
  advance_schedules<false>(run, Interval::epoch);
}

/// Notes where a stop finds the epoch, for checkpoints that are written while it winds down.
inline void cut_epoch_short(RunState& state) {
  if (!state.at_stop) state.at_stop = save_loop_state(state);
}

inline void warn_if_never_stepped(const RunState& state) {
  if (state.progress.epoch > 0 || state.progress.global_step > 0 || state.optimizers.front().window.weight == 0) return;
  warn(
      "the epoch ran backward, but never optimizers.step(i). Calling step on an optimizer itself passes by unscaling, "
      "hooks and global_step.");
}

/// Runs whatever is left of an epoch's end.
template <class Run>
void end_epoch(Run& run) {
  using End = hooks::on_train_epoch_end;
  RunState& state = state_of(run);
  Progress& progress = state.progress;
  EpochValues epoch;
  state.loss_watch.flush();
  if constexpr (is_manual_v<typename Run::ModuleType>) warn_if_never_stepped(state);
  // After a signal it is the resumed run that ends the epoch, so that its closing hooks take effect exactly once.
  if (run.epoch_cut_short() && state.agreed_stops.contains(StopReason::signal)) progress.next = Next::count_epoch;
  if (progress.next < Next::epoch_monitors) {
    progress.next = Next::epoch_monitors;
    epoch.collect(run);
    Inside::parts(run).outputs.deliver(run);
    notify_callbacks<End, CallbackOrder::ordinary>(run);
    notify_module_and_policies<End>(run);
  }
  if (progress.next == Next::epoch_monitors) {
    // Lightning does this after its checkpoint, and so loses it on resuming.
    epoch.collect(run);
    if (!run.epoch_cut_short()) advance_schedules<true>(run, Interval::epoch);
    progress.next = Next::count_epoch;
    notify_callbacks<End, CallbackOrder::monitor>(run);
    epoch.collect(run);
    send_to_loggers(run, epoch.for_loggers, last_update(run));
    notify_callbacks<End, CallbackOrder::checkpoint>(run);
  }
  ++progress.epoch;
  progress.next = Next::start_epoch;
  progress.exhausted = false;
  state.batch_idx = progress.batches = 0;
  state.random_at_epoch_start = {};
}

}  // namespace fulmen::detail
