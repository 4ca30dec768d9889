#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <fulmen/core/backward.hpp>
#include <fulmen/core/step_output.hpp>
#include <fulmen/loops/batches.hpp>
#include <fulmen/loops/update.hpp>

namespace fulmen {

/// What `training_step(batch, auto& optimizers)` gets in manual optimization. Its calls pass through the accelerator
/// and fire the same hooks as automatic optimization.
template <class Run>
class ManualOptimizers {
 public:
  explicit ManualOptimizers(Run& run) : run_{run} {}

  /// Differentiates a loss.
  void backward(const at::Tensor& loss, const BackwardOptions& options = {}) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};  // we are inside the step
    detail::RunState& state = detail::state_of(run_);
    if (loss.numel() == 1) state.loss_watch.observe(loss, {run_.global_step(), run_.current_epoch(), run_.batch_idx()});
    parts_.result.loss = run_.accelerator().backward(loss, options);
    for (detail::OptimizerProgress& optimizer : state.optimizers) optimizer.window = {.divisor = 1, .weight = 1};
  }

  /// Updates one optimizer's weights. False if the update was dropped, after an overflow for instance.
  bool step(std::int64_t optimizer_idx = 0) {
    if (detail::state_of(run_).takes_closure(optimizer_idx)) {
      detail::misconfigured("[optimizers.step] LBFGS needs a closure. Call step(optimizer_idx, closure).");
    }
    return step(optimizer_idx, [] { return at::Tensor{}; });
  }

  /// The same, where `closure` zeroes the gradients, runs forward, calls `backward` and returns the loss.
  template <class Closure>
  bool step(std::int64_t optimizer_idx, Closure closure) {
    bool updated = false;
    run_.optimizers().visit(optimizer_idx, [&](auto& optimizer) {
      updated = detail::update(run_, optimizer, optimizer_idx, [&] {
        at::Tensor loss = closure();
        detail::progress_of(run_, optimizer_idx).window = {.divisor = 1, .weight = 1};  // however they were made
        return loss;
      });
    });
    parts_.stepped = true;
    parts_.result.updated |= updated;
    return updated;
  }

  /// Clears one optimizer's gradients.
  void zero_grad(std::int64_t optimizer_idx = 0) {
    run_.optimizers().visit(optimizer_idx,
                            [&](auto& optimizer) { detail::zero_gradients(run_, optimizer, optimizer_idx); });
    detail::progress_of(run_, optimizer_idx).window = {};
  }

  /// A guard under which the parameters that only the other optimizers hold get no gradients.
  [[nodiscard]] auto toggle(std::int64_t optimizer_idx) { return run_.optimizers().toggle(optimizer_idx); }

  /// One of the optimizers.
  template <std::size_t index = 0>
  [[nodiscard]] auto& get() {
    return run_.optimizers().template get<index>();
  }

 private:
  friend struct detail::Inside;

  struct Outcome {
    StepResult result;
    bool stepped = false;
  };

  Run& run_;
  Outcome parts_;
};

namespace detail {

/// Runs a step that optimizes by itself. The batch closes a window if it stepped any optimizer.
template <class Run, class Batch>
auto optimize_manually(Run& run, Batch& batch, StepResult& result) {
  ManualOptimizers<Run> optimizers{run};
  const std::int64_t batch_idx = run.batch_idx();
  auto output = end_step<Stage::fit>(
      run, run.accelerator().template step<Stage::fit>(batch, [&]<class Model, class Part>(Model& module, Part& part) {
        constexpr int arity = arity_v<hooks::training_step, Model, Part, decltype(optimizers), const std::int64_t>;
        static_assert(arity >= 2,
                      "fulmen: in manual optimization training_step must be public and take (batch, auto& "
                      "optimizers), and then batch_idx if it wants. A batch has the type that the data yields.");
        if constexpr (arity >= 2) return call_hook<hooks::training_step>(module, part, optimizers, batch_idx);
      }));
  result = Inside::parts(optimizers).result;
  if (const at::Tensor* loss = loss_of(output)) result.loss = loss->detach();
  state_of(run).closes_window = Inside::parts(optimizers).stepped;
  return output;
}

}  // namespace detail
}  // namespace fulmen
