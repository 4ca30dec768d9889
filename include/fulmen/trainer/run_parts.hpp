#pragma once

#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/io/frozen_weights.hpp>
#include <fulmen/protocol/attached_modules.hpp>
#include <fulmen/trainer/batch_start.hpp>
#include <fulmen/trainer/batches.hpp>
#include <fulmen/trainer/buffers_before.hpp>
#include <fulmen/trainer/manual.hpp>
#include <fulmen/trainer/module_changes.hpp>
#include <fulmen/trainer/non_finite.hpp>
#include <fulmen/trainer/optimizer_set.hpp>
#include <fulmen/trainer/optimizer_setup.hpp>
#include <fulmen/trainer/policy_calls.hpp>
#include <fulmen/trainer/training_outputs.hpp>
#include <fulmen/trainer/wind_down.hpp>

namespace fulmen::detail {

/// What a `Run` is made of. The loops get this, and so can advance the run. Hooks and policies get only `run`.
template <class Run, class Trainer, class Model, class Data>
struct RunParts {
  using ModuleType = Model;
  using Optimizers = OptimizersOf<Model>;
  using Accelerator = std::remove_reference_t<decltype(std::declval<Trainer&>().accelerator())>;
  using Callbacks = std::remove_reference_t<decltype(std::declval<Trainer&>().callbacks())>;
  using HeldData = std::conditional_t<Something<Data>, Data&, Data>;
  using Policies = PolicyCalls<RunParts, Accelerator, Model, Optimizers>;

  static constexpr Capabilities capabilities = Accelerator::capabilities;

  Run& run;
  RunState& state;
  Model& module;
  HeldData data;
  Callbacks& callbacks;
  Accelerator& accelerator;
  AttachedModules attached;
  OwnedOptimizers<ConfiguredBy<Model>> optimizers{};
  Policies policies{*this, accelerator};
  HookDataOf<hooks::train_dataloader, Model, Data> train_dataloader{};
  TrainingOutputs<RunParts> outputs{};
  ManualStep manual_step{};
  std::vector<ConfiguredOptimizer> configured{};
  ModuleChanges module_changes{};
  Fingerprints first_weights{};
  BuffersBefore buffers_before{};
  BatchStart batch_start{};
  State data_state_before{};  ///< Of the data module, while an evaluation has lent it a checkpoint's.
  WindDown wind_down{};
  bool has_own_loop = false;  ///< Whether the user holds the run, and so may save at any time.
};

}  // namespace fulmen::detail
