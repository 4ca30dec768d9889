#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <c10/core/Device.h>

#include <fulmen/core/accumulation.hpp>
#include <fulmen/core/logbook.hpp>
#include <fulmen/core/loss_watch.hpp>
#include <fulmen/core/options.hpp>
#include <fulmen/core/progress.hpp>
#include <fulmen/core/stage.hpp>
#include <fulmen/core/stop.hpp>

namespace fulmen {

class RunContext;

namespace detail {

/// Where a process stands among the run's processes, and what it computes with.
struct Placement {
  c10::Device device = c10::kCPU;
  int global_rank = 0;
  int local_rank = 0;
  int world_size = 1;
  int precision = 32;
};

/// What the loop remembers about one optimizer.
struct OptimizerProgress {
  GradientWindow window{};
  std::int64_t updates = 0;    ///< Those that its per-step schedule counts.
  bool schedule_due = false;   ///< Its per-step schedule has yet to advance for the last update.
  bool reach_checked = false;  ///< Whether a loss reaches its parameters has been looked at.
};

/// The part of a run's state that needs no template parameter. The loops write it, and `RunContext` shows it.
struct RunState {
  TrainerOptions options{};
  RunOptions run_options{};
  Placement placement{};
  Stage entry_point = Stage::fit;
  Stage stage = Stage::fit;
  bool sanity_checking = false;
  bool training_started = false;
  bool resumed = false;
  bool warned_of_seeking = false;
  bool in_update = false;     ///< Between a step's forward pass and its update, where no checkpoint is consistent.
  bool closes_window = true;  ///< The present batch ends with an update.
  bool had_loss = true;       ///< The latest training step returned a loss.

  Progress progress{};
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
  std::int64_t batch_idx = 0;
  std::optional<std::int64_t> loop_batches{};         ///< Of the loop that is running, over all of its loaders.
  std::optional<std::int64_t> train_batches{};        ///< Of a training epoch.
  void (*measure_train_data)(RunContext&) = nullptr;  ///< Sets `train_batches`, if a hook has yet to give the data.
  std::optional<std::uint64_t> data_seed{};
  State random_at_epoch_start{};

  AccumulationSchedule accumulation{{0, 1}};
  std::int64_t accumulate = 1;  ///< In this epoch.
  std::vector<OptimizerProgress> optimizers{};
  std::vector<std::int64_t> closure_optimizers{};  ///< The indices of those that need a closure.

  StopRequests stop_requests{};  ///< Those of this rank.
  StopRequests agreed_stops{};   ///< Those that all ranks know.
  /// This rank's loop state from the moment that an epoch was cut short. Checkpoints store it in place of the
  /// present one, so that the hooks that wind the epoch down leave no trace in a resumed run.
  std::optional<State> at_stop{};

  Logbook logbook{};
  std::string group_separator = "/";
  std::array<std::int64_t, 4> evaluated_batches{};  ///< By stage: the x-axis of evaluation's step values.
  LossWatch loss_watch{};

  [[nodiscard]] double seconds() const {
    return progress.seconds + std::chrono::duration<double>{std::chrono::steady_clock::now() - started}.count();
  }

  [[nodiscard]] bool takes_closure(std::int64_t optimizer_idx) const {
    return std::ranges::count(closure_optimizers, optimizer_idx) > 0;
  }

  [[nodiscard]] bool minimum_reached() const {
    return progress.epoch >= options.min_epochs && progress.global_step >= options.min_steps;
  }

  /// This rank's requests, with those of its token and its clock.
  [[nodiscard]] StopRequests local_stops() const {
    StopRequests stops = stop_requests;
    if (run_options.stop_token.stop_requested()) stops.set(StopReason::stop_token);
    if (options.max_time && seconds() >= options.max_time->count()) stops.set(StopReason::max_time);
    return stops;
  }

  /// The requests that need wait no longer.
  [[nodiscard]] StopRequests granted_stops() const {
    StopRequests stops = agreed_stops;
    if (stops.bits == 0 || minimum_reached()) return stops;
    for (const auto patient : {StopReason::early_stopping, StopReason::requested, StopReason::max_time}) {
      stops.set(patient, false);
    }
    return stops;
  }

  [[nodiscard]] StopReason stop_reason() const {
    StopRequests stops = granted_stops();
    if (options.max_steps && progress.global_step >= *options.max_steps) stops.set(StopReason::max_steps);
    const bool interrupted = at_stop && stops.bits != 0;  // a last epoch that was cut short is counted, but not done
    if (options.max_epochs && progress.epoch >= *options.max_epochs && !interrupted) stops.set(StopReason::max_epochs);
    return stops.bits == 0 ? StopReason::none : static_cast<StopReason>(std::countr_zero(stops.bits));
  }

  /// The updates of the whole fit, if the limits and the data tell.
  [[nodiscard]] std::optional<std::int64_t> stepping_batches() const {
    if (!train_batches || !options.max_epochs || *options.max_epochs == unlimited) return options.max_steps;
    std::int64_t steps = 0;
    std::int64_t earlier_rate = 0;
    for (const auto& [from, window] : accumulation.entries()) {
      const std::int64_t rate = ((*train_batches - 1) / window) + 1;  // updates per epoch, from that epoch on
      steps += std::max<std::int64_t>(0, *options.max_epochs - from) * (rate - std::exchange(earlier_rate, rate));
    }
    return std::min<std::int64_t>(steps, options.max_steps.value_or(unlimited));
  }
};

}  // namespace detail
}  // namespace fulmen
