#pragma once

#include <concepts>
#include <optional>
#include <utility>

#include <fulmen/policies/distributed/data_parallel/replicas.hpp>
#include <fulmen/protocol/bound_accelerator.hpp>
#include <fulmen/protocol/policy_concepts.hpp>
#include <fulmen/protocol/stack.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen {
namespace detail {

/// What `DataParallel` keeps for one run.
template <class Model>
class DataParallelRun {
  static_assert(
      requires(const Model& module) {
        { module.replicate() } -> std::same_as<Model>;
      },
      "fulmen: DataParallel needs `Model replicate() const` in the module. Return a newly constructed module from it, "
      "since a copy would share the weights.");

 public:
  void dispatch(auto& run, auto& next) {
    replicas_.emplace(run, run.module(), devices_of(run.accelerator()));
    next();
  }

  auto training_step(RunContext& /*run*/, Model& /*module*/, auto& batch, auto& next) {
    return replicas_->run(batch, next, gathering_, /*trains=*/true);
  }
  auto validation_step(RunContext& /*run*/, Model& /*module*/, auto& batch, auto& next) {
    return replicas_->run(batch, next, gathering_, /*trains=*/false);
  }
  auto test_step(RunContext& /*run*/, Model& /*module*/, auto& batch, auto& next) {
    return replicas_->run(batch, next, gathering_, /*trains=*/false);
  }
  auto predict_step(RunContext& /*run*/, Model& /*module*/, auto& batch, auto& next) {
    return gathering_.reduce(replicas_->run(batch, next, gathering_, /*trains=*/false));
  }

  // These run whether or not the module has the same hook. If it has, reducing is its business.
  // [reduce-rule]
  auto training_step_end(RunContext& /*run*/, [[maybe_unused]] auto& output) const {
    if constexpr (!is_overridden_v<hooks::training_step_end, Model>) return gathering_.reduce(std::move(output));
  }
  // [/reduce-rule]
  auto validation_step_end(RunContext& /*run*/, [[maybe_unused]] auto& output) const {
    if constexpr (!is_overridden_v<hooks::validation_step_end, Model>) return gathering_.reduce(std::move(output));
  }
  auto test_step_end(RunContext& /*run*/, [[maybe_unused]] auto& output) const {
    if constexpr (!is_overridden_v<hooks::test_step_end, Model>) return gathering_.reduce(std::move(output));
  }

  void backward(RunContext& /*run*/, const at::Tensor& loss, const BackwardOptions& options, auto& next) {
    next(loss, options);
    replicas_->backward();
  }

 private:
  std::optional<Replicas<Model>> replicas_;
  Gathering gathering_;
};

}  // namespace detail

/// Splits each batch among the accelerator's devices, within one process. The module needs `Model replicate() const`.
/// Parts of a batch that are no tensors reach every replica whole, and such parts of an output come from the first. A
/// batch with fewer rows than devices leaves some idle. Batch norm sees one part at a time, so use `drop_last` to avoid
/// a part of one row.
struct DataParallel {
  /// A step that updates the weights itself would do so on several threads at once.
  static constexpr Capabilities capabilities{.manual_optimization = false, .several_devices = true};
  /// In a `Stack`, it needs the whole step, once for each batch, and all the machine's devices.
  template <class Earlier>
  static constexpr bool can_follow = !is_overridden_v<calls::training_step, Earlier> && !detail::DefinesRanks<Earlier>;

  /// The only process.
  [[nodiscard]] int global_rank() const { return 0; }
  /// One process.
  [[nodiscard]] int world_size() const { return 1; }

  /// The replicas and their threads last as long as the run.
  template <class Model>
  [[nodiscard]] detail::DataParallelRun<Model> connect(RunContext& /*run*/, Model& /*module*/) const {
    return {};
  }
};

}  // namespace fulmen
