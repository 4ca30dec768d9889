#pragma once

#include <utility>

#include <fulmen/resume/describe.hpp>
#include <fulmen/resume/loading.hpp>

// Gives a checkpoint's state back to a run.

namespace fulmen::detail {

/// The weights, and the states of the module and the data module. An evaluation only borrows the data module's.
void restore_owners(const SavedRun& saved_run, Loading& loading);

/// The counters, and the callbacks' states. An evaluation restores only loggers, so that they add to that run's logs.
void restore_callbacks(const SavedRun& saved_run, Loading& loading);

template <class Parts>
void restore_model(Parts& parts, Loading& loading) {
  using Hook = hooks::on_load_checkpoint;
  notify_module_and_policies<Hook>(parts, loading.checkpoint);
  const SavedRun saved_run = describe(parts);
  restore_owners(saved_run, loading);
  notify_callbacks<Hook, CallbackOrder::ordinary, CallbackOrder::checkpoint>(parts, loading.checkpoint);
  restore_callbacks(saved_run, loading);
}

/// Gives the data module its own state back, at the end of an evaluation that has lent it a checkpoint's.
template <class Parts>
void give_back_data_state([[maybe_unused]] Parts& parts) {
  if constexpr (data_has_v<hooks::state_dict, Parts>) {
    const State before = std::exchange(parts.record.data_state_before, {});
    if (!before.is_none()) give_state<Section::module>(parts, parts.data, before);
  }
}

/// The optimizers, schedules, policies and this rank's place in the loop.
void restore_training(const SavedRun& saved_run, Loading& loading);

}  // namespace fulmen::detail
