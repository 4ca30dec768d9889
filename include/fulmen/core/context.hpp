#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <fulmen/core/inside.hpp>
#include <fulmen/core/run_state.hpp>

namespace fulmen {

/// What every hook may know about a run, and ask of it. It is no template, so callbacks need not be either.
class RunContext {
 public:
  RunContext(const RunContext&) = delete;
  RunContext& operator=(const RunContext&) = delete;

  /// The trainer's function that began the run.
  [[nodiscard]] Stage entry_point() const { return state_.entry_point; }
  /// The loop that is running: `Stage::validate` while a fit validates.
  [[nodiscard]] Stage stage() const { return state_.stage; }
  /// Whether the validation that is running is the sanity check.
  [[nodiscard]] bool sanity_checking() const { return state_.sanity_checking; }
  /// The trainer's options, with its default epoch limit and `fast_dev_run` spelled out.
  [[nodiscard]] const TrainerOptions& options() const { return state_.options; }

  /// The epochs finished, which is the index of the present one.
  [[nodiscard]] std::int64_t current_epoch() const { return state_.progress.epoch; }
  /// The updates attempted. It rises once per batch, however many optimizers step.
  [[nodiscard]] std::int64_t global_step() const { return state_.progress.global_step; }
  /// The index of the present batch in its loader. Between batches it is that of the next training batch.
  [[nodiscard]] std::int64_t batch_idx() const { return state_.batch_idx; }
  /// The batches of the loop that is running, after limits and over all of its loaders, if that is known.
  [[nodiscard]] std::optional<std::int64_t> num_batches() const { return state_.loop_batches; }

  /// The updates that the whole fit will make. Use it in `configure_optimizers` to size a schedule.
  [[nodiscard]] std::int64_t estimated_stepping_batches() {
    if (state_.measure_train_data != nullptr) state_.measure_train_data(*this);
    if (const auto steps = state_.stepping_batches()) return *steps;
    detail::misconfigured(
        "[Trainer] estimated_stepping_batches needs max_steps, or else max_epochs and a known "
        "number of batches per epoch. Set max_steps, or limit_train_batches to a count.");
  }

  /// The batches per update, by epoch, that the loop accumulates.
  [[nodiscard]] const AccumulationSchedule& accumulation_schedule() const { return state_.accumulation; }
  /// Replaces the schedule. Call it in `setup`.
  void set_accumulation_schedule(AccumulationSchedule schedule) {
    if (options().accumulate_grad_batches != 1) {
      detail::misconfigured("[Trainer] accumulate_grad_batches = {} contradicts the AccumulationSchedule. Use one.",
                            options().accumulate_grad_batches);
    }
    state_.accumulation = std::move(schedule);
  }
  /// Whether the present training batch ends with an update.
  [[nodiscard]] bool is_stepping_batch() const { return state_.closes_window; }

  /// The device of this process.
  [[nodiscard]] c10::Device device() const { return state_.placement.device; }
  /// The bits that the precision policy computes with.
  [[nodiscard]] int precision() const { return state_.placement.precision; }
  /// The index of this process among all.
  [[nodiscard]] int global_rank() const { return state_.placement.global_rank; }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const { return state_.placement.local_rank; }
  /// The number of processes.
  [[nodiscard]] int world_size() const { return state_.placement.world_size; }
  /// Whether this is the process that writes files and draws progress.
  [[nodiscard]] bool is_global_zero() const { return global_rank() == 0; }

  /// Records a number, a tensor of one element or a metric. It never waits for a device.
  void log(std::string_view name, const ScalarValue& value, const LogOptions& options = {}) {
    state_.logbook.log(name, value, options);
  }
  template <detail::Unloggable T>
  void log(std::string_view /*name*/, const T& /*value*/, const LogOptions& /*options*/ = {}) {
    detail::refuse_to_log<T>();
  }
  /// The newest value of each logged name. This waits for values that are still on a device.
  [[nodiscard]] const Metrics& metrics() const { return state_.logbook.metrics(); }

  /// The names that were logged with `prog_bar`.
  [[nodiscard]] const std::set<std::string>& progress_bar_names() const { return state_.logbook.chosen(); }

  /// Asks training to end after the present batch, or as soon as `min_epochs` and `min_steps` allow.
  void request_stop(StopReason reason = StopReason::requested) {
    state_.stop_requests.set(reason, reason != StopReason::none);
  }
  /// Takes back a request that is still waiting.
  void withdraw_stop(StopReason reason = StopReason::requested) { state_.stop_requests.set(reason, false); }
  /// Why training ends, or `StopReason::none`.
  [[nodiscard]] StopReason stop_reason() const { return state_.stop_reason(); }
  /// Whether the epoch was cut short by a stop. Its closing hooks still run, but a resumed run will carry on from
  /// before them, so they should leave alone whatever you checkpoint.
  [[nodiscard]] bool epoch_cut_short() const { return state_.at_stop.has_value(); }

 protected:
  RunContext(const TrainerOptions& options, RunOptions run_options, detail::Placement placement, Stage entry_point)
      : state_{.options = options,
               .run_options = std::move(run_options),
               .placement = placement,
               .entry_point = entry_point,
               .stage = entry_point,
               .accumulation = {{0, options.accumulate_grad_batches}}} {}
  ~RunContext() = default;

 private:
  friend struct detail::Inside;

  mutable detail::RunState state_;  // mutable: metrics are published when they are first read
};

namespace detail {

inline RunState& state_of(RunContext& run) { return Inside::state(run); }

/// Where training's values stand on a logger's x-axis: updates are numbered from 0.
inline std::int64_t last_update(const RunContext& run) { return std::max<std::int64_t>(0, run.global_step() - 1); }

/// The metric that `owner` watches. If it has not been logged, that is an error, or a warning unless `strict`.
inline std::optional<double> monitored(const RunContext& run, std::string_view owner, std::string_view monitor,
                                       bool strict) {
  if (const auto value = run.metrics().find(monitor)) return value;
  const auto problem =
      fmt::format("[{}] monitor = '{}' has not been logged. Logged: {}.", owner, monitor, listed_names(run.metrics()));
  if (strict)
    misconfigured("{} Log it, or monitor one of these. If validation_step logs it, give fit validation data.", problem);
  warn(problem);
  return std::nullopt;
}

}  // namespace detail
}  // namespace fulmen
