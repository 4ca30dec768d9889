#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <type_traits>
#include <utility>

#include <fulmen/accelerators/connected.hpp>
#include <fulmen/core/holders.hpp>
#include <fulmen/loops/effective_options.hpp>
#include <fulmen/loops/fit.hpp>
#include <fulmen/loops/hosted.hpp>
#include <fulmen/loops/lender.hpp>
#include <fulmen/loops/lifecycle.hpp>

namespace fulmen {

/// How a fit ended.
struct FitResult {
  Metrics metrics;                            ///< The newest value of each logged name.
  StopReason stop_reason = StopReason::none;  ///< `none` if a host finished before any limit.
  std::int64_t global_step = 0;               ///< The updates attempted.
  std::int64_t current_epoch = 0;             ///< The epochs begun.
};

namespace detail {
template <Stage stage>
using EntryPoint = std::integral_constant<Stage, stage>;
}  // namespace detail

/// One run of a trainer on a module: its optimizers, counters and metrics. The trainer and the module must outlive it.
/// It stays where it was made, and tears down in its destructor unless it has finished.
template <class Trainer, class Model, class Data = detail::Nothing>
class Run : public RunContext {
  static_assert(detail::audit_module_and_data<Model, Data>());

 public:
  using ModuleType = Model;                        ///< The module's class.
  using Optimizers = detail::OptimizersOf<Model>;  ///< What `optimizers()` gives.

  /// What `trainer.start(model, options)` does, for `std::optional::emplace` and `std::make_unique`.
  Run(Trainer& trainer, Model& module, RunOptions options = {})
    requires(!detail::Something<Data>)
      : Run(detail::EntryPoint<Stage::fit>{}, trainer, module, Data{}, std::move(options)) {
    static_assert(audit_training());
  }

  ~Run() { detail::warn_of_lost_error("teardown", tear_down()); }

  /// The module.
  [[nodiscard]] Model& module() { return parts_.module; }
  /// The trainer.
  [[nodiscard]] Trainer& trainer() { return parts_.trainer; }
  /// The optimizers.
  [[nodiscard]] Optimizers& optimizers() { return parts_.optimizers; }
  /// The accelerator, bound to its strategy and precision and connected to this run.
  [[nodiscard]] auto& accelerator() { return parts_.accelerator; }

  /// Trains on one batch. The first batch of an epoch starts it.
  template <class Batch>
  StepResult step(Batch batch) {
    return guarded([&] {
      const detail::GradientsOn gradients_on;
      detail::enter_hosted_epoch(*this);
      hosted_ = true;
      typename detail::Owned<Batch>::type own = std::move(batch);
      StepResult result = detail::train_batch(*this, std::move(own), unlimited);
      detail::finish_batch(*this);
      return result;
    });
  }

  /// Ends the epoch: a short accumulation window gets its update, `validation` runs if it is given, and then the
  /// schedules and closing hooks, which may watch its metrics.
  template <class Validation = detail::Nothing>
  void end_epoch(Validation&& validation = {}) {
    guarded([&] { detail::end_hosted_epoch(*this, /*cut_short=*/false, validation); });
  }

  /// Whether a limit is reached or a stop is granted. With several ranks, all must ask.
  [[nodiscard]] bool should_stop() { return detail::agree_to_stop(*this); }

  /// Trains until a limit or a stop. What is left out comes from the `train_dataloader` and `val_dataloader` hooks.
  template <class Training = detail::Nothing, class Validation = detail::Nothing>
  void fit(Training&& training = {}, Validation&& validation = {}) {
    using Hook = hooks::val_dataloader;
    constexpr bool hook_gives_it = detail::Something<detail::HookDataOf<Hook, Model, Data>>;
    guarded([&] {
      if (std::exchange(hosted_, false)) end_epoch();
      const auto get_training = data_from<hooks::train_dataloader>(training, parts_.training_data);
      if constexpr (detail::Something<Validation> ||
                    (hook_gives_it && is_overridden_v<hooks::validation_step, Model>)) {
        detail::HookDataOf<Hook, Model, Data> kept;
        detail::fit(*this, get_training, data_from<Hook>(validation, kept));
      } else {
        if (hook_gives_it) warn("there is a val_dataloader but the module has no validation_step, so fit skips it.");
        detail::fit(*this, get_training, detail::Nothing{});
      }
    });
  }

  /// Validates now, and returns the epoch values. Without data it takes `val_dataloader`'s.
  template <class Sources = detail::Nothing>
  Metrics validate(Sources&& data = {}) {
    return evaluate<Stage::validate>(data);
  }
  /// Tests now, likewise.
  template <class Sources = detail::Nothing>
  Metrics test(Sources&& data = {}) {
    return evaluate<Stage::test>(data);
  }
  /// Predicts now, and returns a `std::vector` of the outputs.
  template <class Sources = detail::Nothing>
  auto predict(Sources&& data = {}) {
    return evaluate<Stage::predict>(data);
  }

  /// Writes everything that a resume needs. With several ranks, all must call it.
  void save_checkpoint(const std::filesystem::path& path) {
    require_open();
    detail::save_checkpoint(*this, path);
  }

  /// Ends an epoch that is still open, runs the closing hooks and tears down.
  FitResult finish() {
    return close(guarded([&] {
      detail::end_hosted_epoch(*this, /*cut_short=*/should_stop());
      static_cast<void>(should_stop());
      if (detail::state_of(*this).training_started) {
        accelerator().post_training();
        detail::notify<hooks::on_train_end>(*this);
      }
      accelerator().post_dispatch();
      detail::notify<hooks::on_fit_end>(*this);
      return accelerator().results(FitResult{metrics(), stop_reason(), global_step(), current_epoch()});
    }));
  }

 private:
  friend Trainer;
  friend struct detail::Inside;

  using HeldData = std::conditional_t<detail::Something<Data>, Data&, Data>;

  struct Parts {
    Trainer& trainer;
    Model& module;
    HeldData data;
    typename Trainer::CallbackTuple& callbacks;
    Optimizers optimizers{};
    typename Trainer::template Connected<Run, Model, Optimizers> accelerator;
    detail::HookDataOf<hooks::train_dataloader, Model, Data> training_data{};
    detail::TrainingOutputs<Run> outputs{};
    detail::Lender lender;
  };

  /// Each way to start a run asserts this itself: GCC looks into what a function calls only after the caller's `step`.
  static constexpr auto audit_training() {
    return detail::audit_training<Model, decltype(Parts::accelerator), typename Trainer::CallbackTuple>();
  }

  /// `training` is the data of a fit, where it is known in advance and comes as an argument.
  template <Stage stage, class Training = detail::Nothing>
  Run(detail::EntryPoint<stage> /*entry*/, Trainer& trainer, Model& module, HeldData data, RunOptions options,
      [[maybe_unused]] Training&& training = {})
      : Run(stage, trainer, module, data, std::move(options)) {  // delegating, so the destructor runs if this throws
    if constexpr (stage == Stage::fit) static_assert(audit_training());
    guarded([&] {
      const detail::GradientsOn gradients_on;
      detail::prepare_and_set_up(*this);
      if constexpr (stage == Stage::fit) announce_training_data(training);
      detail::make_ready<stage == Stage::fit>(*this);
    });
  }

  Run(Stage stage, Trainer& trainer, Model& module, HeldData data, RunOptions options)
      : RunContext{detail::effective(trainer.options()), std::move(options), trainer.placement(), stage},
        parts_{.trainer = trainer,
               .module = module,
               .data = data,
               .callbacks = trainer.callbacks_,
               .accelerator = {*this, trainer.accelerator()},
               .lender = detail::Lender{*this}} {
    trainer.occupy();
  }

  /// Lets `configure_optimizers` ask for `estimated_stepping_batches`. A hook's data is fetched only if it does.
  template <class Training>
  void announce_training_data([[maybe_unused]] Training& training) {
    detail::RunState& state = detail::state_of(*this);
    state.measure_train_data = nullptr;
    state.train_batches = options().limit_train_batches.count();
    if constexpr (BatchSource<Training>) {
      state.train_batches = detail::prepare_source<Stage::fit>(*this, detail::dereference(training)).batches;
    } else if constexpr (detail::Something<decltype(parts_.training_data)>) {
      state.measure_train_data = [](RunContext& context) {
        Run& run = static_cast<Run&>(context);
        auto& data = run.parts_.training_data.template get<hooks::train_dataloader>(run);
        if constexpr (BatchSource<decltype(data)>) run.announce_training_data(data);
      };
    }
  }

  /// A function that gives the argument, or else what the hook returns.
  template <class Hook, class Argument, class Kept>
  auto data_from([[maybe_unused]] Argument& argument, [[maybe_unused]] Kept& kept) {
    static_assert(detail::Something<Argument> || detail::Something<Kept>,
                  "fulmen: there is no data for this stage. Pass it as an argument, or give the module or data module "
                  "a train_dataloader, val_dataloader, test_dataloader or predict_dataloader.");
    if constexpr (detail::Something<Argument>) {
      return [&]() -> Argument& { return argument; };
    } else {
      return [&]() -> auto& { return kept.template get<Hook>(*this); };
    }
  }

  template <Stage stage, class Sources>
  auto evaluate(Sources& data) {
    using Hook = typename detail::StageHooks<stage>::dataloader;
    return guarded([&] {
      detail::HookDataOf<Hook, Model, Data> kept;
      return detail::evaluate<stage>(*this, data_from<Hook>(data, kept)());
    });
  }

  /// The whole of a run that only evaluates.
  template <Stage stage, class Sources>
  auto evaluate_and_finish(Sources& data) {
    return close(guarded([&] {
      auto results = evaluate<stage>(data);
      accelerator().post_dispatch();
      return accelerator().results(std::move(results));
    }));
  }

  /// Runs `action`. If it throws, everyone's `on_exception` hears of it, once, before it goes on.
  template <class Action>
  auto guarded(Action action) {
    require_open();
    const bool outermost = !busy_;
    const detail::ScopedValue busy{busy_, true};
    try {
      return action();
    } catch (...) {
      if (outermost) {
        detail::warn_of_lost_error("on_exception",
                                   detail::notify_regardless<hooks::on_exception>(*this, std::current_exception()));
      }
      throw;
    }
  }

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
    std::exception_ptr error = detail::notify_regardless<hooks::teardown>(*this, entry_point());
    parts_.accelerator.disconnect();
    parts_.lender.take_back();
    parts_.trainer.release();
    return error;
  }

  Parts parts_;
  bool busy_ = false;
  bool hosted_ = false;  // an open epoch is the host's, so it is no position in the data of a fit
  bool finished_ = false;
};

}  // namespace fulmen
