#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <type_traits>
#include <utility>

#include <fulmen/base/holders.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/loops/fit.hpp>
#include <fulmen/loops/own_loop.hpp>
#include <fulmen/resume/saving.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/trainer/lifecycle.hpp>
#include <fulmen/trainer/run_parts.hpp>

namespace fulmen {

/// How a fit ended.
struct FitResult {
  Metrics metrics;                            ///< The newest value of each logged name.
  StopReason stop_reason = StopReason::none;  ///< `none` if `finish` came before any limit.
  std::int64_t global_step = 0;               ///< The updates attempted.
  std::int64_t current_epoch = 0;             ///< The epochs begun.
};

namespace detail {
template <Stage stage>
using EntryPoint = std::integral_constant<Stage, stage>;
}  // namespace detail

/// One run of a trainer on a module: its optimizers, counters and metrics. The trainer and the module must outlive it.
/// It cannot be moved, and tears down in its destructor unless it has finished.
template <class Trainer, class Model, class Data = detail::Nothing>
class Run : public RunContext {
  static_assert(detail::audit_module_and_data<Model, Data>());

  using Parts = detail::RunParts<Run, Trainer, Model, Data>;
  using HeldData = typename Parts::HeldData;

 public:
  using ModuleType = Model;                        ///< The module's class.
  using Optimizers = detail::OptimizersOf<Model>;  ///< What `optimizers()` gives.

  /// How many of the module, the data module, the callbacks, the policies and their per-run states declare a hook or
  /// take over a call.
  template <class Hook>
  static constexpr int parties_with = int{is_overridden_v<Hook, Model>} + int{is_overridden_v<Hook, Data>} +
                                      detail::callbacks_with_v<Hook, typename Parts::Callbacks> +
                                      detail::callbacks_with_v<Hook, typename Parts::Policies::Observers>;

  /// What `trainer.start(model, options)` does, for `std::optional::emplace` and `std::make_unique`.
  Run(Trainer& trainer, Model& module, RunOptions options = {})
    requires(!detail::Something<Data>)
      : Run(detail::EntryPoint<Stage::fit>{}, trainer, module, Data{}, std::move(options)) {
    static_assert(audit_training());
    parts_.state.has_own_loop = true;
  }

  ~Run() { detail::warn_of_lost_error("teardown", tear_down()); }

  /// The module.
  [[nodiscard]] Model& module() { return parts_.module; }
  /// The trainer.
  [[nodiscard]] Trainer& trainer() { return trainer_; }
  /// The optimizers.
  [[nodiscard]] Optimizers& optimizers() { return parts_.optimizers; }
  /// The trainer's accelerator, bound to its strategy and precision.
  [[nodiscard]] auto& accelerator() { return parts_.accelerator; }

  /// Training data as the policies want it read, such as this rank's share. It refers to `source`.
  template <class Source>
  [[nodiscard]] auto prepare_dataloader(Source& source) {
    return detail::prepare_source<Stage::fit>(parts_, detail::dereference(source)).prepared;
  }

  /// Trains on one batch. The first batch of an epoch starts it.
  template <class Batch>
  StepResult step(Batch batch) {
    return guarded([&] {
      const detail::GradientsOn gradients_on;
      detail::enter_own_epoch(parts_);
      in_own_loop_ = true;
      detail::report_between_steps(parts_);
      detail::mark_batch_start(parts_);
      typename detail::Owned<Batch>::type own = std::move(batch);
      StepResult result = detail::train_batch(parts_, std::move(own), unlimited);
      detail::end_batch(parts_);
      return result;
    });
  }

  /// Ends the epoch: a short accumulation window gets its update, `validation` runs if it is given, and then the
  /// schedules and closing hooks, which may watch its metrics.
  template <class Validation = detail::Nothing>
  void end_epoch(Validation&& validation = {}) {
    guarded([&] { detail::end_own_epoch(parts_, /*cut_short=*/false, validation); });
  }

  /// Whether a limit is reached or a stop is granted. With several ranks, all must ask.
  [[nodiscard]] bool should_stop() { return detail::agree_to_stop(parts_); }

  /// Trains until a limit or a stop. What is left out comes from the `train_dataloader` and `val_dataloader` hooks.
  template <class Training = detail::Nothing, class Validation = detail::Nothing>
  void fit(Training&& training = {}, Validation&& validation = {}) {
    using Hook = hooks::val_dataloader;
    constexpr bool hook_gives_it = detail::Something<detail::HookDataOf<Hook, Model, Data>>;
    guarded([&] {
      if (std::exchange(in_own_loop_, false)) end_epoch();
      const auto get_training = detail::data_from<hooks::train_dataloader>(parts_, training, parts_.train_dataloader);
      if constexpr (detail::Something<Validation> ||
                    (hook_gives_it && is_overridden_v<hooks::validation_step, Model>)) {
        detail::HookDataOf<Hook, Model, Data> kept;
        detail::fit(parts_, get_training, detail::data_from<Hook>(parts_, validation, kept));
      } else {
        if (hook_gives_it) warn("there is a val_dataloader but the module has no validation_step, so fit skips it.");
        detail::fit(parts_, get_training, detail::Nothing{});
      }
    });
  }

  /// Validates now, and returns the epoch values. Without data it takes `val_dataloader`'s.
  template <class Sources = detail::Nothing>
  Metrics validate(Sources&& data = {}) {
    return evaluate<Stage::validate>(data);
  }
  /// Tests now, and returns the epoch values. Without data it takes `test_dataloader`'s.
  template <class Sources = detail::Nothing>
  Metrics test(Sources&& data = {}) {
    return evaluate<Stage::test>(data);
  }
  /// Predicts now, and returns a `std::vector` of the outputs.
  template <class Sources = detail::Nothing>
  auto predict(Sources&& data = {}) {
    return evaluate<Stage::predict>(data);
  }

  /// Writes everything that a resume needs: the next two calls in one. With several ranks, all must call it.
  void save_checkpoint(const std::filesystem::path& path) { write_checkpoint(path, collect_checkpoint()); }

  /// Everything that a resume needs. Its tensors are the live ones, so write or copy it before the next step. With
  /// several ranks, all must call it.
  [[nodiscard]] State collect_checkpoint() {
    require_open();
    const auto scope = on_device();
    if (!busy_) detail::report_between_steps(parts_);
    return detail::collect_checkpoint(parts_);
  }

  /// Writes a checkpoint on rank 0, and any shards on theirs. With several ranks, all must call it, and all get an
  /// `IoError` if it fails.
  void write_checkpoint(const std::filesystem::path& path, const State& checkpoint) {
    detail::write_on_all_ranks(detail::Ranks::of(parts_.accelerator), path, checkpoint);
  }

  /// Ends an epoch that is still open, runs the closing hooks and tears down.
  FitResult finish() {
    return close(guarded([&] {
      detail::end_own_epoch(parts_, /*cut_short=*/should_stop());
      static_cast<void>(should_stop());
      if (has_own_loop()) detail::report_leftovers(parts_);
      if (parts_.state.position.has_started()) detail::end_training(parts_);
      parts_.policies.post_dispatch();
      detail::notify<hooks::on_fit_end>(parts_);
      return parts_.policies.results(FitResult{metrics(), stop_reason(), global_step(), current_epoch()});
    }));
  }

 private:
  friend Trainer;
  friend class ManualOptimizers<Run>;

  /// Each way to start a run asserts this itself: GCC looks into what a function calls only after the caller's `step`.
  static constexpr auto audit_training() {
    return detail::audit_training<Model, typename Parts::Accelerator, typename Parts::Callbacks>();
  }

  /// `training` is the data of a fit, where it is known in advance and comes as an argument.
  template <Stage stage, class Training = detail::Nothing>
  Run(detail::EntryPoint<stage> /*entry*/, Trainer& trainer, Model& module, HeldData data, RunOptions options,
      [[maybe_unused]] Training&& training = {})
      : Run(stage, trainer, module, data, std::move(options)) {  // delegating, so the destructor runs if this throws
    if constexpr (stage == Stage::fit) static_assert(audit_training());
    guarded([&] {
      const detail::GradientsOn gradients_on;
      detail::prepare_and_set_up(parts_);
      if constexpr (stage == Stage::fit) announce_training_data(training);
      detail::make_ready<stage == Stage::fit>(parts_);
    });
  }

  Run(Stage stage, Trainer& trainer, Model& module, HeldData data, RunOptions options)
      : RunContext{detail::setup_for(stage, trainer, std::move(options))},
        trainer_{trainer},
        parts_{.run = *this,
               .state = own_state(),
               .module = module,
               .data = data,
               .callbacks = trainer.callbacks(),
               .accelerator = trainer.accelerator(),
               .attached = AttachedModules{*this}} {
    trainer.occupy();
  }

  /// Lets `configure_optimizers` ask for `estimated_stepping_batches`. A hook's data is fetched only if it does.
  template <class Training>
  void announce_training_data([[maybe_unused]] Training& training) {
    detail::TrainingData& known = parts_.state.training_data;
    if constexpr (BatchSource<Training>) {
      known.set_batches(detail::prepare_source<Stage::fit>(parts_, detail::dereference(training)).batches);
    } else if constexpr (detail::Something<decltype(parts_.train_dataloader)>) {
      known.set_batches(options().limit_train_batches.count(), [](RunContext& context) {
        Run& run = static_cast<Run&>(context);
        auto& data = run.parts_.train_dataloader.template get<hooks::train_dataloader>(run.parts_);
        if constexpr (BatchSource<decltype(data)>) run.announce_training_data(data);
      });
    } else {
      known.set_batches(options().limit_train_batches.count());
    }
  }

  template <Stage stage, class Sources>
  auto evaluate(Sources& data) {
    using Hook = typename detail::StageHooks<stage>::dataloader;
    return guarded([&] {
      detail::HookDataOf<Hook, Model, Data> kept;
      return detail::evaluate<stage>(parts_, detail::data_from<Hook>(parts_, data, kept)());
    });
  }

  /// The whole of a run that only evaluates.
  template <Stage stage, class Sources>
  auto evaluate_and_finish(Sources& data) {
    return close(guarded([&] {
      auto results = evaluate<stage>(data);
      parts_.policies.post_dispatch();
      detail::give_back_data_state(parts_);
      return parts_.policies.results(std::move(results));
    }));
  }

  /// Runs `action`. If it throws, everyone's `on_exception` hears of it, once, before it goes on.
  template <class Action>
  auto guarded(Action action) {
    require_open();
    const bool outermost = !busy_;
    const detail::ScopedValue busy{busy_, true};
    const auto scope = on_device();
    try {
      return action();
    } catch (...) {
      if (outermost) detail::notify_of_exception(parts_);
      throw;
    }
  }

  detail::DeviceScope on_device() const { return {device(), parts_.state.setup.placement.stream}; }

  void require_open() const {
    if (finished_) detail::misconfigured("[Run] has finished. Begin another with trainer.start.");
  }

  template <class Results>
  Results close(Results results) {
    if (const std::exception_ptr error = tear_down()) std::rethrow_exception(error);
    return results;
  }

  std::exception_ptr tear_down() noexcept {
    if (std::exchange(finished_, true)) return nullptr;
    std::exception_ptr error = detail::tear_down(parts_);
    trainer_.release();
    return error;
  }

  Trainer& trainer_;
  Parts parts_;
  bool busy_ = false;
  bool in_own_loop_ = false;  // an open epoch is the user's, so it is no position in the data of a fit
  bool finished_ = false;
};

}  // namespace fulmen
