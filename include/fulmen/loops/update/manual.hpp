#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <fulmen/loops/batches.hpp>
#include <fulmen/loops/update/update.hpp>
#include <fulmen/protocol/step_output.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen {

/// What `training_step(batch, auto& optimizers)` gets in manual optimization. Its calls pass through the accelerator
/// and fire the same hooks as automatic optimization.
template <class Run>
class ManualOptimizers {
 public:
  explicit ManualOptimizers(Run& run) : parts_{run.parts_} {}

  /// Differentiates a loss.
  void backward(const at::Tensor& loss, const BackwardOptions& options = {}) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};  // we are inside the step
    parts_.policies.manual_backward(loss, options, [&](const at::Tensor& root, const BackwardOptions& how) {
      detail::RunState& state = parts_.state;
      if (root.numel() == 1) state.loss_watch.observe(root, detail::present_step(parts_.run));
      parts_.manual_step.result.loss = parts_.policies.backward(root, how);
      for (detail::OptimizerProgress& optimizer : state.accumulation.optimizers()) optimizer.take_gradients_as_given();
    });
  }

  /// Updates one optimizer's weights. False if the update was dropped, after an overflow for instance.
  bool step(std::int64_t optimizer_idx = 0) {
    parts_.optimizers.visit(optimizer_idx, [&](const auto& /*optimizer*/) {
      if (!parts_.configured[static_cast<std::size_t>(optimizer_idx)].takes_closure) return;
      detail::misconfigured("[optimizers.step] LBFGS needs a closure. Call step(optimizer_idx, closure).");
    });
    return step(optimizer_idx, NoClosure{});
  }

  /// The same, where `closure` zeroes the gradients, runs forward, calls `backward` and returns the loss.
  template <class Closure>
  bool step(std::int64_t optimizer_idx, Closure closure) {
    const bool updated = parts_.policies.manual_step(optimizer_idx, closure, [&](std::int64_t index, auto& compute) {
      bool changed = false;
      parts_.optimizers.visit(index, [&](auto& optimizer) {
        changed = detail::update(parts_, optimizer, index, [&] {
          at::Tensor loss = compute();
          parts_.state.accumulation.optimizer(index).take_gradients_as_given();  // however they were made
          return loss;
        });
      });
      return changed;
    });
    parts_.manual_step.stepped = true;
    parts_.manual_step.result.updated |= updated;
    return updated;
  }

  /// Clears one optimizer's gradients.
  void zero_grad(std::int64_t optimizer_idx = 0) {
    parts_.optimizers.visit(optimizer_idx,
                            [&](auto& optimizer) { detail::zero_gradients(parts_, optimizer, optimizer_idx); });
    parts_.state.accumulation.optimizer(optimizer_idx).reset_window();
  }

  /// A guard under which the parameters that only the other optimizers hold get no gradients.
  [[nodiscard]] auto toggle(std::int64_t optimizer_idx) { return parts_.optimizers.toggle(optimizer_idx); }

  /// One of the optimizers.
  template <std::size_t index = 0>
  [[nodiscard]] auto& get() {
    return parts_.optimizers.template get<index>();
  }

 private:
  typename Run::Parts& parts_;
};

namespace detail {

/// What a step that optimizes by itself has done so far.
struct ManualStep {
  ManualStep() = default;  // as an aggregate, GCC would warn that its tensor may be destroyed before it is made

  StepResult result;
  bool stepped = false;
};

/// Runs a step that optimizes by itself. The batch closes a window if it stepped any optimizer.
template <class Parts, class Batch>
auto optimize_manually(Parts& parts, Batch& batch, StepResult& result) {
  parts.manual_step = {};
  ManualOptimizers optimizers{parts.run};
  const std::int64_t batch_idx = parts.run.batch_idx();
  auto output = end_step<Stage::fit>(
      parts, parts.policies.template step<Stage::fit>(batch, [&]<class Model, class Part>(Model& module, Part& part) {
        constexpr int arity = arity_v<hooks::training_step, Model, Part, decltype(optimizers), const std::int64_t>;
        static_assert(arity >= 2,
                      "fulmen: in manual optimization training_step must be public and take (batch, auto& "
                      "optimizers), and then batch_idx if it wants. A batch has the type that the data yields.");
        if constexpr (arity >= 2) return call_hook<hooks::training_step>(module, part, optimizers, batch_idx);
      }));
  result = std::move(parts.manual_step.result);
  if (const at::Tensor* loss = loss_of(output)) result.loss = loss->detach();
  parts.state.accumulation.settle_window(/*closed=*/parts.manual_step.stepped);
  return output;
}

}  // namespace detail
}  // namespace fulmen
