#pragma once

#include <c10/util/FunctionRef.h>

#include <fulmen/resume/describe.hpp>

// Gathers a run's state into a checkpoint.

namespace fulmen::detail {

/// This rank's place in training, with what the epoch has kept for `training_epoch_end`.
State loop_state(const SavedRun& saved_run);

/// Copies the run's states before closing hooks run. `add_entries` calls `on_save_checkpoint` on the parties that have
/// an `on_train_epoch_end`.
void copy_before_wind_down(const SavedRun& saved_run, bool closes_epoch, c10::function_ref<void(State&)> add_entries);

/// Replaces that copy by a patch of only what the hooks have changed.
void compare_after_wind_down(const SavedRun& saved_run);

/// Keeps a copy of what these hooks might change, if anyone has one of them and a checkpoint could follow.
template <class... Hooks, class Parts>
void watch_wind_down([[maybe_unused]] Parts& parts, [[maybe_unused]] bool closes_epoch) {
  if constexpr (anyone_may_leave_trace<Parts, Hooks...>) {
    if (!expects_saves(parts)) return;
    copy_before_wind_down(describe(parts), closes_epoch, [&]([[maybe_unused]] State& checkpoint) {
      using Save = hooks::on_save_checkpoint;
      for_each_callback<Save>(parts.callbacks, [&]<class Callback>([[maybe_unused]] Callback& callback) {
        if constexpr (may_leave_trace<Callback, hooks::on_train_epoch_end>)
          call_on_observer<Save>(parts, Section::callback, callback, checkpoint);
      });
      if constexpr (module_has_v<Save, Parts> && may_leave_trace<typename Parts::ModuleType, hooks::on_train_epoch_end>)
        call_on<Save>(parts, parts.module, checkpoint);
    });
  }
}

template <class... Hooks, class Parts>
void stop_watching_wind_down([[maybe_unused]] Parts& parts) {
  if constexpr (anyone_may_leave_trace<Parts, Hooks...>) {
    if (!parts.record.wind_down.before.is_none()) compare_after_wind_down(describe(parts));
  }
}

/// `add_entries` calls everyone's `on_save_checkpoint`.
State gather_checkpoint(const SavedRun& saved_run, c10::function_ref<void(State&)> add_entries);

template <class Parts>
State collect_checkpoint(Parts& parts) {
  return gather_checkpoint(describe(parts),
                           [&](State& checkpoint) { notify<hooks::on_save_checkpoint>(parts, checkpoint); });
}

}  // namespace fulmen::detail
