#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/policies/ipu/host/runtime.hpp>
#include <fulmen/policies/ipu/refusals.hpp>
#include <fulmen/policies/ipu/steps.hpp>
#include <fulmen/protocol/policy_concepts.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen {

// [strategy-options]
/// The options of an `IpuStrategy`.
struct IpuStrategyOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool autoreport = false;                       ///< Writes `profile.pop` at the end of each run.
  std::filesystem::path autoreport_dir = ".";    ///< Its folder, which is created.
  Count device_iterations = 1;                   ///< Iterations per call, where no options are given below.
  std::optional<ipu::Options> inference_opts{};  ///< For validation, test and prediction.
  std::optional<ipu::Options> training_opts{};   ///< For training.
};
// [/strategy-options]

/// Hands an IPU several batches at a time. The device accumulates, replicates, differentiates and updates.
class IpuStrategy {
 public:
  /// The device owns the update, so the host cannot reach into it.
  static constexpr Capabilities capabilities{.accumulates_gradients = true,
                                             .accumulation_schedule = false,
                                             .closures = false,
                                             .differentiates = true,
                                             .gradient_clipping = false,
                                             .manual_optimization = false,
                                             .several_devices = true,
                                             .several_optimizers = false};
  /// It needs an accelerator with stage models.
  template <class A, class S, class P>
  static constexpr bool works_with = requires { requires ipu::Runtime<typename A::runtime_type>; };

  IpuStrategy();
  explicit IpuStrategy(const IpuStrategyOptions& options);

  /// The option of that name.
  [[nodiscard]] std::int64_t device_iterations() const { return device_iterations_; }
  /// The options for training. From a run's `setup` on they agree with the trainer's, and are frozen.
  [[nodiscard]] const ipu::Options& training_opts() const { return training_.options; }
  /// The options for validation, test and prediction, likewise.
  [[nodiscard]] const ipu::Options& inference_opts() const { return inference_.options; }

  /// The replicas all live behind one host process.
  [[nodiscard]] int global_rank() const { return 0; }
  /// One process.
  [[nodiscard]] int world_size() const { return 1; }

  /// Refuses what the device would ignore, and brings the options into line with the trainer's.
  void setup(auto& run, auto& /*module*/) {
    if (run.entry_point() == Stage::fit) {
      detail::ipu::check_training(run);
      if (!run.accelerator().policy().runtime_.is_hardware) detail::ipu::check_one_process(training_opts());
    }
    training_.reconcile(run.accelerator().device_count(), run.options().accumulate_grad_batches);
    inference_.reconcile(run.accelerator().device_count(), 1);
    if (report_dir_) make_report_folder();
  }

  /// Makes the stage models.
  void pre_dispatch(auto& run, auto& next) {
    auto& accelerator = run.accelerator().policy();
    ipu::Blueprint weights{
        .buffers = run.module().buffers(), .half = run.precision() == 16, .parameters = run.module().parameters()};
    run.optimizers().for_each([&](auto& optimizer, std::int64_t) {
      for (const at::Tensor& parameter : optim::parameters(optimizer)) weights.parameters.push_back(parameter);
    });
    const ipu::Options training = profiled(training_opts());
    accelerator.models_.emplace(accelerator.runtime_, std::move(weights),
                                run.entry_point() == Stage::fit ? &training : nullptr, profiled(inference_opts()));
    if (!accelerator.runtime_.is_hardware) {
      for (const auto& [key, model] : accelerator.models_->all())
        detail::ipu::warn_of_unemulated(model.options(), warnings_given_);
    }
    next();
  }

  /// Refuses a schedule that was set after `setup`.
  void on_train_epoch_start(const RunContext& run) const;

  /// Joins the user's batches into those of calls.
  template <class Source>
  auto prepare_dataloader(const RunContext& /*run*/, Source& source, Stage stage) {
    if (stage == Stage::fit) return detail::ipu::CombinedLoader<Source>{source, training_opts(), nullptr};
    return detail::ipu::CombinedLoader<Source>{source, inference_opts(), &tail_};
  }

  /// One call of the training model, with all its updates.
  template <class Model>
  auto training_step(auto& run, Model& module, auto& batch, auto& next) {
    static_assert(!is_overridden_v<hooks::configure_gradient_clipping, Model>,
                  "fulmen: IPUs do not support gradient clipping. Remove configure_gradient_clipping.");
    auto& optimizer = run.optimizers().get();
    double& scale = run.accelerator().precision().scale_;
    ipu::Call call{.index = run.global_step(), .loss_scale = scale};
    auto output = detail::ipu::call_device<true>(
        run.accelerator().policy().models_->attach({Stage::fit}), call, batch,
        [&](auto& part) { return next(module, part); }, [&] { update(optimizer); });
    scale = call.loss_scale;
    updated_ = call.updates > 0;
    if constexpr (std::remove_cvref_t<decltype(run)>::template parties_with<hooks::training_step_end> > 0)
      trained_on_ = detail::loss_of(output)->clone();
    return output;
  }
  /// One call of the validation model.
  auto validation_step(auto& run, auto& module, auto& batch, auto& next) { return evaluate(run, module, batch, next); }
  /// One call of the test model.
  auto test_step(auto& run, auto& module, auto& batch, auto& next) { return evaluate(run, module, batch, next); }
  /// One call of the prediction model.
  auto predict_step(auto& run, auto& module, auto& batch, auto& next) { return evaluate(run, module, batch, next); }

  /// Nothing is left to do on the host.
  void backward(const RunContext& /*run*/, const at::Tensor& loss, const BackwardOptions& /*options*/);

  /// The closure's call to the device makes the updates.
  bool optimizer_step(const RunContext& /*run*/, auto& /*optimizer*/, auto& closure) {
    closure();
    return updated_;
  }

  /// Destroys the stage models, and writes the report. On hardware that is Poplar's job.
  void teardown(auto& run) {
    auto& accelerator = run.accelerator().policy();
    auto models = std::exchange(accelerator.models_, std::nullopt);
    if (!models) return;
    models->detach();
    if (!report_dir_ || accelerator.runtime_.is_hardware) return;
    for (const auto& [key, model] : models->all()) add_to_report(key, model.usage(), model.options());
    write_report(accelerator.runtime_.name);
  }

 private:
  /// One of the strategy's two sets of options.
  struct StageOptions {
    ipu::Options options;
    bool manual;  ///< The user gave them.
    bool training;

    /// Takes over the trainer's numbers, and warns if the user had chosen others.
    void reconcile(std::int64_t devices, std::int64_t accumulation);
  };

  [[nodiscard]] ipu::Options or_default(const std::optional<ipu::Options>& manual) const;

  [[nodiscard]] ipu::Options profiled(const ipu::Options& options) const;

  void make_report_folder();
  void add_to_report(const detail::ipu::ModelKey& key, const ipu::Usage& usage, const ipu::Options& options);
  void write_report(std::string_view runtime) const;

  static void update(auto& optimizer) {
    if constexpr (requires { optimizer.step(); }) optimizer.step();  // the trainer refuses the others
  }

  auto evaluate(auto& run, auto& module, auto& batch, auto& next) {
    return detail::ipu::evaluate(run, *run.accelerator().policy().models_, tail_, batch,
                                 [&](auto& part) { return next(module, part); });
  }

  std::int64_t device_iterations_;
  StageOptions inference_;
  StageOptions training_;
  std::optional<std::filesystem::path> report_dir_;
  detail::FixedPath report_place_;
  nlohmann::json report_ = nlohmann::json::object();  // the newest figures of each stage model that has run
  std::set<std::string> warnings_given_;
  std::optional<detail::ipu::Tail> tail_;
  at::Tensor trained_on_;  // the last losses, where a training_step_end could change them
  bool updated_ = false;
};

}  // namespace fulmen
