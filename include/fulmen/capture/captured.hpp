#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <typeinfo>

#include <fulmen/accelerators/capabilities.hpp>
#include <fulmen/capture/session.hpp>
#include <fulmen/core/backward.hpp>
#include <fulmen/core/step_output.hpp>
#include <fulmen/hooks/call.hpp>
#include <fulmen/loops/lender.hpp>
#include <fulmen/module.hpp>

namespace fulmen {
namespace detail::capture {

template <class Model, class Batch>
constexpr auto audit_step() {
  static_assert(arity_v<hooks::training_step, Model, Batch, const std::int64_t, const std::int64_t> <= 1,
                "fulmen: Captured cannot replay a training_step that takes batch_idx, since it would stay as it was "
                "recorded. Remove the parameter, or use SingleDevice.");
  static_assert(!is_overridden_v<hooks::training_step_end, Model>,
                "fulmen: under Captured the step's output has no graph for training_step_end to extend. Move its code "
                "into training_step or on_train_batch_end.");
  static_assert(!is_overridden_v<hooks::backward, Model>,
                "fulmen: Captured replays backward, so the module's own backward would not run. Use on_before_backward "
                "and on_after_backward, or SingleDevice.");
  return true;
}

/// What `Captured` keeps for one run: the part of it that must know the types of the batch and the output.
class CapturedRun {
 public:
  CapturedRun(RunContext& run, const CapturedOptions& options, CapturedStats& stats) : session_{run, options, stats} {}

  template <class Run, class Model, class Batch, class Next>
  auto training_step(Run& run, Model& module, Batch& batch, Next& next) {
    static_assert(audit_step<Model, Batch>());
    using Output = decltype(next(module, batch));
    if constexpr (TrainingOutput<Output>) {  // otherwise the loop explains what is wrong
      note_address(&typeid(Batch), parts_of(batch));
      const Way way = session_.begin(module, bytes_of_object(module), parts_);
      if (way == Way::replayed) return replay<Output>();
      if (way == Way::observed) {
        if (session_.wants_sample()) session_.keep(sample_of<Run>(batch));
        return observe(run, module, batch, next);
      }
    }
    return next(module, batch);
  }

  void backward(RunContext& /*run*/, const at::Tensor& root, const BackwardOptions& options, auto& next) {
    const at::Tensor loss = session_.loss();
    if (loss.defined() && root.is_same(loss) && !options.gradient.defined() && !has_hooks(loss)) {
      session_.backward({});
      return;
    }
    next(root, options);  // If the loop or the precision has scaled the loss, this finds out by how much.
    if (loss.defined() && loss.grad().defined()) session_.backward(loss.grad());
  }

  /// The step runs once more, so this must come before any `on_train_end` takes away what it needs.
  void post_training(auto& run, auto& next) {
    session_.check_last_replays(run.module());
    next();
  }

 private:
  static std::span<const std::byte> bytes_of_object(const auto& module) {
    return std::as_bytes(std::span{std::addressof(module), 1});
  }

  Parts& parts_of(auto& value) {
    parts_.clear();
    take_apart(value, parts_);
    return parts_;
  }

  /// The batch is copied, since its memory may be the host's, and gone when the fit ends.
  template <class Run, class Batch>
  Sample sample_of(const Batch& batch) {
    const auto copy = std::make_shared<Batch>(batch);
    Sample sample{copy, {}, run_step<Run, Batch>};
    for (at::Tensor* tensor : parts_of(*copy).tensors) *tensor = sample.tensors.emplace_back(strided_copy(*tensor));
    return sample;
  }

  /// Goes through all the policies, as the loop does, and so comes back to `training_step`.
  template <class Run, class Batch>
  static void run_step(RunContext& run, void* batch) {
    const auto step = [](auto& module, auto& part) { return call_hook<hooks::training_step>(module, part); };
    static_cast<Run&>(run).accelerator().template step<Stage::fit>(*static_cast<Batch*>(batch), step);
  }

  template <class Output>
  Output replay() {
    Output output = *static_cast<const Output*>(session_.recording().step.output.get());
    session_.end_replayed_forward(parts_of(output), *loss_of(output));
    return output;
  }

  template <class Model, class Batch, class Next>
  auto observe(RunContext& run, Model& module, const Batch& batch, Next& next) {
    Observation& observation = session_.observation();
    auto output = [&] {
      Batch own = batch;
      for (at::Tensor* tensor : parts_of(own).tensors) *tensor = observation.recorder.input(*tensor);
      Lender lender{run, &observation.logs};
      lender.lend(module);
      ModuleWatch members;
      members.changed(bytes_of_object(module));
      const Interception interception{observation.recorder};
      auto result = next(module, own);
      if (lender.context_was_asked_for()) observation.recorder.object("the step calls context(), whose answers change");
      if (members.changed(bytes_of_object(module))) {
        observation.recorder.object("the step changes a member of the module, which a replay would not");
      }
      return result;
    }();
    if (session_.end_observed_forward(parts_of(output), loss_of(output), bytes_of_object(module))) {
      observation.output = std::make_shared<const decltype(output)>(output);
    }
    return output;
  }

  Session session_;
  Parts parts_;  // reused, so that a replay need not allocate its lists
};

}  // namespace detail::capture

/// Records the training step's forward and backward pass once per batch shape, and replays them without autograd and
/// without the module's code. What cannot be replayed runs eagerly, after a warning.
class Captured {
 public:
  /// Both would need the step to run, to say which optimizer it is for or when to update.
  static constexpr Capabilities capabilities{.manual_optimization = false, .several_optimizers = false};
  /// A precision's own `backward` would not run.
  template <class A, class S, class P>
  static constexpr bool works_with = !is_overridden_v<calls::backward, P>;

  Captured() = default;
  explicit Captured(const CapturedOptions& options) : options_{options} {
    require_positive("check_every_n_steps", options.check_every_n_steps);
    require_positive("initial_checks", options.initial_checks);
    require_positive("max_recordings", options.max_recordings);
  }

  /// The only process.
  [[nodiscard]] int global_rank() const { return 0; }
  /// One process.
  [[nodiscard]] int world_size() const { return 1; }

  /// How the steps of the latest fit ran.
  [[nodiscard]] const CapturedStats& stats() const { return stats_; }

  /// Each run records anew.
  detail::capture::CapturedRun connect(RunContext& run) {
    if (run.entry_point() == Stage::fit) stats_ = {};
    return {run, options_, stats_};
  }

 private:
  static void require_positive(std::string_view option, Count value) {
    if (value < 1) detail::misconfigured("[Captured] {} must be at least 1, got {}.", option, value);
  }

  CapturedOptions options_;
  CapturedStats stats_;
};

}  // namespace fulmen
