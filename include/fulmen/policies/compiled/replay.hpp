#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <c10/util/ScopeExit.h>

#include <fulmen/policies/compiled/evaluation.hpp>
#include <fulmen/policies/compiled/update.hpp>
#include <fulmen/tensor/backward.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen::detail::compiled {

template <class Model>
constexpr auto audit_module() {
  static_assert(is_manual_v<Model> || !is_overridden_v<hooks::training_step_end, Model>,
                "fulmen: under Captured and Compiled the step's output has no graph for training_step_end to extend. "
                "Move its code into training_step or on_train_batch_end.");
  static_assert(!is_overridden_v<hooks::backward, Model>,
                "fulmen: Captured and Compiled replay backward, so the module's own backward would not run. Use "
                "on_before_backward and on_after_backward, or SingleDevice.");
  return true;
}

/// What `Captured` and `Compiled` keep for one run: an engine, and its ties to the trainer. A manual step is cut into
/// sections at each `backward` and `step`, and the trainer does its work between them, on real tensors.
class Replay : public EvaluationReplay {
 public:
  Replay(const graph::EngineOptions& options, Report& training, Report& evaluation);

  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay();

  void on_train_batch_start() { slot_ = 0; }

  template <class Run, class Model, class Batch, class Next>
  auto training_step(Run& run, Model& module, Batch& batch, Next& next) {
    static_assert(audit_module<Model>());
    const auto code = [&] { return result_or_nothing([&] { return next(module, batch); }); };
    loss_.reset();
    awaits_autograd_.reset();
    if (run.options().detect_anomaly) {  // it is autograd that looks for them
      report_.count(graph::Execution::eager);
      return code();
    }
    if constexpr (is_manual_v<Model>) {
      return graph::calls_are_caught() ? code() : step_manually(run, batch, code);
    } else if constexpr (TrainingOutput<decltype(code())>) {
      optimizer_idx_ = slot_++ % std::remove_cvref_t<decltype(run.optimizers())>::size;
      if (engine_.wants(tensors_.given(batch), optimizer_idx_)) return step_automatically(run, code);
      report_.count(note_loss(graph::Execution::eager));
      return code();
    } else {
      return code();  // and the loop explains what is wrong
    }
  }

  template <class Run>
  void manual_backward(Run& run, const at::Tensor& loss, const BackwardOptions& options, auto& next) {
    if (!is_in_section_) return next(loss, options);
    if (options.create_graph || options.gradient.defined() || !options.inputs.empty() || loss.numel() != 1) {
      engine_.give_up("backward is given create_graph, gradient or inputs");
    }
    at::Tensor real = loss;
    const auto paused = c10::make_scope_exit([&] { resume(run); });
    const graph::Execution execution = note_loss(pause(real, &real, options.retain_graph.value_or(false)));
    execution_with_loss_ = std::min(execution_with_loss_, execution);
    if (execution != graph::Execution::eager) await_backward<Run>(real);
    next(real, options);
  }

  template <class Run, class Closure>
  bool manual_step(Run& run, std::int64_t optimizer_idx, Closure& closure, auto& next) {
    if (!is_in_section_) return next(optimizer_idx, closure);
    const auto paused = c10::make_scope_exit([&] { resume(run); });
    pause_with({});
    if constexpr (std::same_as<Closure, NoClosure>) {
      if (!engine_.is_exact()) update_now(run, optimizer_idx);
      return next(optimizer_idx, closure);
    } else {
      return next(optimizer_idx, [&, first_slot = slot_] {
        slot_ = first_slot;
        resume(run);
        const at::Tensor loss = closure();
        return pause_with(loss.requires_grad() ? loss.detach() : loss);
      });
    }
  }

  template <class Run>
  void backward(Run& run, const at::Tensor& root, const BackwardOptions& options, auto& next) {
    const at::Tensor loss = std::exchange(loss_, {});
    if (loss.defined() && root.is_same(loss) && !options.gradient.defined() && !graph::has_hooks(loss)) {
      backward_and_update(run, engine_, one_like(loss), static_cast<std::int64_t>(optimizer_idx_));
      return;
    }
    next(root, options);  // If the loop or the precision has scaled the loss, this finds out by how much.
    if (loss.defined() && loss.grad().defined()) engine_.backward(loss.grad());
  }

  template <class Run>
  void clip_gradients(Run& run, auto& optimizer, const Clipping& clipping, auto& next) {
    const bool suits =
        !engine_.is_exact() && clipping.algorithm == ClipAlgorithm::norm && !run.options().detect_anomaly;
    if (!suits || !clip_and_update(run, static_cast<std::int64_t>(optimizer_idx_), clipping.limit))
      next(optimizer, clipping);
  }

 private:
  template <class Run>
  auto step_automatically(Run& run, const auto& code) {
    DeferredLogs logs = run.defer_logs();
    auto output = engine_.follow(code);
    at::Tensor* loss = loss_of(output);
    const graph::Execution execution = engine_.forward(tensors_.results(output, &logs), loss);
    logs.release();
    report_.count(note_loss(execution));
    if (execution != graph::Execution::eager) await_backward<Run>(*loss);
    return output;
  }

  auto step_manually(RunContext& run, const auto& batch, const auto& code) {
    const auto afterwards = c10::make_scope_exit([&] {
      is_in_section_ = false;
      logs_.reset();
    });
    execution_with_loss_ = graph::Execution::idle;
    slot_ = 0;
    begin_section(run, engine_.wants(tensors_.given(batch), slot_));
    auto output = engine_.follow([&] {
      auto own = code();
      detach_output(own);
      return own;
    });
    const graph::Execution last = end_section(engine_.evaluate(tensors_.results(output, logs_ ? &*logs_ : nullptr)));
    report_.count(execution_with_loss_ != graph::Execution::idle ? execution_with_loss_ : last);
    return output;
  }

  void begin_section(RunContext& run, bool is_followed);

  graph::Execution end_section(graph::Execution execution);

  /// Ends a section of a manual step, and makes `result` real.
  graph::Execution pause(at::Tensor& result, at::Tensor* loss, bool keeps_graph);

  at::Tensor pause_with(at::Tensor result);

  /// Begins the next section. It also runs while an exception passes, which the step's code may catch.
  void resume(RunContext& run);

  /// Makes a replayed loss a leaf, whose gradient seeds the engine's backward pass.
  template <class Run>
  void await_backward(const at::Tensor& loss) {
    loss_ = loss.set_requires_grad(true);
    if constexpr (!owns_backward<Run>) join_autograd();
  }

  /// Runs the engine's backward pass from within autograd's, so that another policy's `backward` finds the gradients
  /// made when it has differentiated the loss, whether it comes before this one or after.
  void join_autograd();

  /// Warns once if the losses of the engine's present slot keep being computed eagerly.
  graph::Execution note_loss(graph::Execution execution);

  const at::Tensor& one_like(const at::Tensor& loss);

  static constexpr std::size_t last_slot = 15;  // later sections share it

  graph::Engine engine_;
  Report& report_;
  at::Tensor one_;

  // Of the present step.
  std::size_t slot_ = 0;
  std::size_t optimizer_idx_ = 0;
  std::shared_ptr<graph::Engine*> awaits_autograd_;
  StepTensors tensors_;
  at::Tensor loss_;  // a leaf, while the engine still has backward to run

  // Of the present manual step.
  bool is_in_section_ = false;
  std::optional<DeferredLogs> logs_;
  graph::Execution execution_with_loss_ = graph::Execution::idle;  // of its slowest section that had a loss
};

}  // namespace fulmen::detail::compiled
