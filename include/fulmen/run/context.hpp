#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <typeinfo>

#include <fulmen/run/logbook.hpp>
#include <fulmen/run/run_state.hpp>

namespace fulmen {

/// A guard that holds back `log` calls with tensors. It is for a strategy that computes a step's tensors only after the
/// step's code has run. The calls are dropped if it ends before `release`.
class [[nodiscard]] DeferredLogs {
 public:
  DeferredLogs(const DeferredLogs&) = delete;
  DeferredLogs& operator=(const DeferredLogs&) = delete;
  ~DeferredLogs() { logbook_.abandon_held(); }

  /// Calls `visitor` with each tensor that waits. It may replace it, now or through its address until `release`.
  template <class Visitor>
  void for_each_tensor(Visitor visitor) {
    for (LogCall& call : logbook_.held()) {
      if (at::Tensor* tensor = call.value.tensor()) visitor(*tensor);
    }
  }

  /// Logs what has waited, and stops deferring. Reading the run's `metrics()` does so too.
  void release() { logbook_.release_held(); }

 private:
  friend class RunContext;

  explicit DeferredLogs(detail::Logbook& logbook) : logbook_{logbook} { logbook.hold(); }

  detail::Logbook& logbook_;
};

/// Where `RunContext::was_logged` looks.
enum class LoggedBy : std::uint8_t {
  training,       ///< Among all that training has logged.
  training_step,  ///< Among those of them that have `on_step`.
  evaluation,     ///< Among what the validation or test that is running has logged.
};

/// What every hook may know about a run, and ask of it. It is not a template, so callbacks need not be either.
class RunContext {
 public:
  RunContext(const RunContext&) = delete;
  RunContext& operator=(const RunContext&) = delete;

  /// The trainer's function that began the run.
  [[nodiscard]] Stage entry_point() const { return state_.setup.entry_point; }
  /// The loop that is running: `Stage::validate` while a fit validates.
  [[nodiscard]] Stage stage() const { return state_.loop.stage; }
  /// Whether the validation that is running is the sanity check.
  [[nodiscard]] bool sanity_checking() const { return state_.loop.sanity_checking; }
  /// The trainer's options, with its default epoch limit and `fast_dev_run` spelled out.
  [[nodiscard]] const TrainerOptions& options() const { return state_.setup.options; }
  /// What the call that began the run was given, such as `ckpt_path`.
  [[nodiscard]] const RunOptions& run_options() const { return state_.setup.run_options; }

  /// Whether the caller holds the run and makes its steps, as after `trainer.start`.
  [[nodiscard]] bool has_own_loop() const { return state_.has_own_loop; }

  /// What tells this run's checkpoints from another's. A resumed run has that of its checkpoint.
  [[nodiscard]] const std::string& id() const { return state_.id.name; }

  /// Gives a resumed run a new id. A callback that saves does so when the run branches off an earlier one.
  void renew_id() { state_.id.name = detail::unique_name(); }

  /// The epochs finished, which is the index of the present one.
  [[nodiscard]] std::int64_t current_epoch() const { return state_.position.epoch(); }
  /// The updates attempted. It rises once per batch, however many optimizers step.
  [[nodiscard]] std::int64_t global_step() const { return state_.position.global_step(); }
  /// The index of the present batch in its loader. Between batches it is that of the next training batch.
  [[nodiscard]] std::int64_t batch_idx() const { return state_.loop.batch_idx; }
  /// The index of the present evaluation loader among several, and otherwise 0.
  [[nodiscard]] std::int64_t dataloader_idx() const { return std::max<std::int64_t>(0, state_.logbook.loader()); }
  /// In automatic optimization with several optimizers, the one that has the present batch. Otherwise 0.
  [[nodiscard]] std::int64_t optimizer_idx() const { return state_.loop.optimizer_idx; }
  /// The training batches finished in all epochs.
  [[nodiscard]] std::int64_t total_batches() const { return state_.position.total_batches(); }
  /// The batches of the loop that is running, after limits and over all of its loaders, if that is known.
  [[nodiscard]] std::optional<std::int64_t> num_batches() const { return state_.loop.batches; }

  /// Whether the epoch's last training batch is done. Data of unknown length shows that only when it ends.
  [[nodiscard]] bool is_last_batch() const { return state_.position.is_exhausted(); }

  /// The updates that the whole fit will make. Use it in `configure_optimizers` to size a schedule.
  [[nodiscard]] std::int64_t estimated_stepping_batches();

  /// The batches per update, by epoch, that the loop accumulates.
  [[nodiscard]] const AccumulationSchedule& accumulation_schedule() const { return state_.accumulation.schedule(); }
  /// Replaces the schedule. Call it in `setup`.
  void set_accumulation_schedule(AccumulationSchedule schedule);
  /// Whether the present training batch ends with an update.
  [[nodiscard]] bool is_stepping_batch() const { return state_.accumulation.closes_window(); }
  /// The training batches finished since the last update.
  [[nodiscard]] std::int64_t accumulated_batches() const { return state_.position.window_batches(); }
  /// Whether the latest training step returned a loss. It stays true in manual optimization.
  [[nodiscard]] bool step_had_loss() const { return state_.accumulation.had_loss(); }

  /// What an optimizer's gradients hold. During backward it counts the present batch.
  [[nodiscard]] GradientWindow gradient_window(std::int64_t optimizer_idx = 0) const;

  /// The device of this process.
  [[nodiscard]] c10::Device device() const { return state_.setup.placement.device; }
  /// The bits that the precision policy computes with.
  [[nodiscard]] int precision() const { return state_.setup.placement.precision; }
  /// The index of this process among all.
  [[nodiscard]] int global_rank() const { return state_.setup.placement.global_rank; }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const { return state_.setup.placement.local_rank; }
  /// The number of processes.
  [[nodiscard]] int world_size() const { return state_.setup.placement.world_size; }
  /// Whether this is the process that writes files and draws progress.
  [[nodiscard]] bool is_global_zero() const { return global_rank() == 0; }

  /// Records a number, a tensor of one element or a metric. It never waits for a device.
  void log(std::string_view name, const ScalarValue& value, const LogOptions& options = {}) {
    detail::Series* series = value.is_metric() && this->options().lightning_compatible
                                 ? state_.logbook.log(name, value.as_in_lightning(), options)
                                 : state_.logbook.log(name, value, options);
    const bool is_between_steps = state_.logbook.is_outside_hooks() && !state_.accumulation.is_in_update();
    if (is_between_steps && series != nullptr && state_.setup.reports_between_steps) {
      state_.logbook.queue(*series, world_size());
    }
  }
  template <detail::Unloggable T>
  void log(std::string_view /*name*/, const T& /*value*/, const LogOptions& /*options*/ = {}) {
    detail::refuse_to_log<T>();
  }
  /// The newest value of each logged name. This waits for values that are still on a device.
  [[nodiscard]] const Metrics& metrics() const { return state_.logbook.metrics(); }

  /// A number that changes whenever `metrics()` gets a new value of that name, also an equal one.
  [[nodiscard]] std::int64_t metric_version(std::string_view name) const { return state_.logbook.version_of(name); }
  /// Which way the values of that name are better, if they come from a `Metric` that knows.
  [[nodiscard]] std::optional<Mode> metric_mode(std::string_view name) const { return state_.logbook.better(name); }

  /// Whether the fit is going to validate, and has not done so yet.
  [[nodiscard]] bool awaits_validation() const {
    return state_.logbook.evaluated_batches(Stage::validate) == 0 &&
           state_.training_data.has_validation.value_or(options().check_val_every_n_epoch > 1);
  }

  /// The run's one object of that type, through which callbacks can agree on something. It is not saved.
  template <class T>
  [[nodiscard]] T& shared() const {
    std::shared_ptr<void>& object = state_.shared[typeid(T)];
    if (!object) object = std::make_shared<T>();
    return *static_cast<T*>(object.get());
  }

  /// The names that were logged with `prog_bar`.
  [[nodiscard]] const std::set<std::string>& progress_bar_names() const { return state_.logbook.progress_bar_names(); }
  /// What joins the parts of a grouped name, as in `lr/pg1`: the first logger's choice, or "/".
  [[nodiscard]] const std::string& group_separator() const { return state_.setup.group_separator; }

  /// Whether a loop has logged the value that `metrics()` has, or will have, under this name.
  [[nodiscard]] bool was_logged(std::string_view name, LoggedBy loop) const {
    const detail::Logbook& logbook = state_.logbook;
    return (loop == LoggedBy::evaluation ? logbook.evaluation() : logbook.training())
        .gives(name, loop == LoggedBy::training_step);
  }

  /// A guard under which logged tensors are not read yet.
  DeferredLogs defer_logs() { return DeferredLogs{state_.logbook}; }

  /// Asks training to end after the present batch, or as soon as `min_epochs` and `min_steps` allow.
  void request_stop(StopReason reason = StopReason::requested) { state_.stops.request(reason); }
  /// Takes back a request that is still waiting.
  void withdraw_stop(StopReason reason = StopReason::requested) { state_.stops.withdraw(reason); }
  /// Why training ends, or `StopReason::none`.
  [[nodiscard]] StopReason stop_reason() const { return state_.stops.reason(); }
  /// The requests of all ranks when they last compared them, those that wait for `min_epochs` or `min_steps` too.
  [[nodiscard]] StopRequests agreed_stop_requests() const { return state_.stops.agreed(); }
  /// Whether the epoch was cut short by a stop. Its closing hooks still run, but a resumed run will carry on from
  /// before them, so they should leave alone whatever you checkpoint.
  [[nodiscard]] bool epoch_cut_short() const { return state_.stops.state_at_stop().has_value(); }

 protected:
  explicit RunContext(detail::RunSetup&& setup);
  ~RunContext();

  /// For the class that drives the run, to hand to its loops.
  [[nodiscard]] detail::RunState& own_state() { return state_; }

 private:
  mutable detail::RunState state_;  // mutable: metrics are published when they are first read
};

namespace detail {

/// Where training's values stand on a logger's x-axis: updates are numbered from 0.
inline std::int64_t last_update(const RunContext& run) { return std::max<std::int64_t>(0, run.global_step() - 1); }

}  // namespace detail
}  // namespace fulmen
