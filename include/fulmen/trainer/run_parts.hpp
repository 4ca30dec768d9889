#pragma once

#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/loops/batches.hpp>
#include <fulmen/loops/training_outputs.hpp>
#include <fulmen/loops/update/manual.hpp>
#include <fulmen/protocol/module.hpp>
#include <fulmen/protocol/optimizer_set.hpp>
#include <fulmen/resume/batch_start.hpp>
#include <fulmen/resume/optimizer_setup.hpp>
#include <fulmen/resume/saved_run.hpp>
#include <fulmen/resume/wind_down.hpp>
#include <fulmen/tensor/buffers_before.hpp>
#include <fulmen/trainer/policy_calls.hpp>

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
  ResumeRecord record{};
  BuffersBefore buffers_before{};
  std::conditional_t<AmongCallbacks<Callbacks>::one_saves_on_exception, BatchStart, Nothing> batch_start{};
};

}  // namespace fulmen::detail
