#pragma once

#include <tuple>
#include <type_traits>
#include <typeinfo>

#include <fulmen/protocol/audit.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/protocol/optimizer_set.hpp>
#include <fulmen/protocol/policy_concepts.hpp>
#include <fulmen/run/run_state.hpp>

// What must hold before a run takes its first step: first what types can show, then what only values can.

namespace fulmen::detail {

template <class Model, class Data>
constexpr auto audit_module_and_data() {
  static_assert(std::is_base_of_v<torch::nn::Module, Model> && !std::is_const_v<Model>,
                "fulmen: the first argument is the model, which must be a non-const object of a class derived from "
                "fulmen::Module or torch::nn::Module.");
  static_assert(audit<Model, role::modules>() && audit<Data, role::data_modules>());
  return true;
}

template <class Entries, class Holders>
struct TrainingChecks;

template <class... Entries, class... Holders>
struct TrainingChecks<std::tuple<Entries&...>, std::tuple<Holders...>> {
  static constexpr bool libtorch_scheduler = (is_libtorch_scheduler_v<Entries> || ...);
  static constexpr bool all_optimizers = sizeof...(Entries) > 0 && (optim::Optimizer<OptimizerIn<Entries>> && ...);
  static constexpr bool closure = (always_needs_closure_v<OptimizerIn<Entries>> || ...);
  static constexpr bool schedule = (std::is_same_v<CallbackIn<Holders>, AccumulationSchedule> || ...);
};

template <class Model, class Accelerator, class Callbacks>
constexpr auto audit_training() {
  using Optimizers = OptimizersOf<Model>;
  using Found = TrainingChecks<EntriesOf<ConfiguredBy<Model>>, Callbacks>;
  constexpr Capabilities allowed = Accelerator::capabilities;
  static_assert(is_overridden_v<hooks::training_step, Model>,
                "fulmen: the module has no training_step. Add `torch::Tensor training_step(const Batch& batch)`, "
                "which returns the loss.");
  static_assert(is_overridden_v<hooks::configure_optimizers, Model>,
                "fulmen: the module has no configure_optimizers. Add `auto configure_optimizers() { return "
                "fulmen::optim::AdamW{parameters(), {.lr = 1e-3}}; }`.");
  static_assert(!Found::libtorch_scheduler,
                "fulmen: LibTorch's schedulers refer to their optimizer and would dangle. Return "
                "optim::Scheduled{optimizer, schedule} with one of fulmen::optim's schedules.");
  static_assert(Found::all_optimizers,
                "fulmen: configure_optimizers must return an optimizer, optim::Scheduled{optimizer, schedule}, or a "
                "std::tuple of these.");
  static_assert(
      !requires(Model& module) { module.automatic_optimization; } ||
          requires { std::bool_constant<Model::automatic_optimization>{}; },
      "fulmen: automatic_optimization must be known at compile time. Declare it `static constexpr bool`.");
  static_assert(allowed.closures || !Found::closure,
                "fulmen: LBFGS cannot be used with a loss scaler, or with any policy that refuses closures. Use "
                "another optimizer, or Fp32 or Bf16Mixed on Cpu or Cuda.");
  static_assert(allowed.several_optimizers || Optimizers::size <= 1,
                "fulmen: the trainer's policies support only one optimizer. Return one from configure_optimizers.");
  static_assert(allowed.manual_optimization || !is_manual_v<Model>,
                "fulmen: the trainer's policies do not support manual optimization. Remove "
                "`automatic_optimization = false` and return the loss.");
  static_assert(allowed.accumulation_schedule || !Found::schedule,
                "fulmen: the trainer's policies do not support an AccumulationSchedule. Set accumulate_grad_batches "
                "to an integer.");
  static_assert(!is_manual_v<Model> || !Found::schedule,
                "fulmen: an AccumulationSchedule has no effect in manual optimization. Remove it, and call "
                "optimizers.step when you want an update.");
  static_assert(!is_manual_v<Model> || !is_overridden_v<hooks::configure_gradient_clipping, Model>,
                "fulmen: configure_gradient_clipping is never called in manual optimization. Call "
                "fulmen::clip_gradients in on_before_optimizer_step.");
  return true;
}

/// Hooks are found in the static type, so those of a class further down would be silently missed.
void require_exact_type(const std::type_info& is, const std::type_info& passed_as);

void check_training_options(const RunState& state, Capabilities allowed, bool manual, bool closure);

}  // namespace fulmen::detail
