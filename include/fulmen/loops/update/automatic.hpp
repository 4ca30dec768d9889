#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/loops/batches.hpp>
#include <fulmen/loops/update/update.hpp>
#include <fulmen/protocol/step_output.hpp>

// Automatic optimization: the step returns a loss, and the loop does the rest.

namespace fulmen::detail {

template <class Parts, class Batch>
auto run_training_step(Parts& parts, Batch& batch, const std::int64_t optimizer_idx) {
  const std::int64_t batch_idx = parts.run.batch_idx();
  auto output = end_step<Stage::fit>(
      parts, parts.policies.template step<Stage::fit>(batch, [&]<class Model, class Part>(Model& module, Part& part) {
        constexpr int arity = arity_v<hooks::training_step, Model, Part, const std::int64_t, const std::int64_t>;
        static_assert(Parts::Optimizers::size == 1 || arity < 1 || arity == 3,
                      "fulmen: with several optimizers training_step must take (batch, batch_idx, optimizer_idx), or "
                      "the module must declare `static constexpr bool automatic_optimization = false`.");
        return call_hook<hooks::training_step>(module, part, batch_idx, optimizer_idx);
      }));
  static_assert(TrainingOutput<decltype(output)>,
                "fulmen: training_step must return the loss: a torch::Tensor, a StepOutput, a struct with a tensor "
                "named `loss`, or a std::optional of one of these. To optimize by hand, declare `static constexpr bool "
                "automatic_optimization = false`.");
  return output;
}

/// Forward and backward for one optimizer, and its update if the batch closes the window. `expected` batches are still
/// to come until then, this one included.
template <class Parts, class Optimizer, class Batch>
auto optimize(Parts& parts, Optimizer& optimizer, std::int64_t optimizer_idx, Batch& batch, std::int64_t expected,
              StepResult& result) {
  constexpr bool differentiated = Parts::capabilities.differentiates;
  RunState& state = parts.state;
  OptimizerProgress& progress = state.accumulation.optimizer(optimizer_idx);
  std::optional<decltype(run_training_step(parts, batch, optimizer_idx))> output;

  const auto forward_and_backward = [&, before = progress.window()]() -> at::Tensor {
    // A line search tries other weights, and what it finds there is not the batch's result.
    const bool is_trial = output && !parts.run.options().lightning_compatible;
    decltype(output) trial;
    auto& own = (is_trial ? trial : output).emplace(run_training_step(parts, batch, optimizer_idx));
    at::Tensor* loss = loss_of(own);
    state.accumulation.note_loss(loss != nullptr);
    const double weight = loss != nullptr ? weight_of(own) : 0;
    if (weight > 0 && !differentiated) check_loss(*loss);
    const bool opens_window = state.position.window_batches() == 0;
    progress.reset_window(opens_window ? GradientWindow{} : before);
    if (opens_window) zero_gradients(parts, optimizer, optimizer_idx);
    if (weight == 0) {
      parts.policies.skip_backward();
      return {};
    }

    const LossWatch::Step step = present_step(parts.run);
    if (!is_trial)
      differentiated ? state.loss_watch.observe(loss->mean(), step) : state.loss_watch.observe(*loss, step);
    const auto [divisor, earlier_factor] = progress.add_batch(weight, expected, state.accumulation.full_window());
    if (earlier_factor != 1) scale_gradients(optim::parameters(optimizer), earlier_factor);

    at::Tensor share =
        parts.policies.backward(divisor == 1 ? *loss : loss->div(divisor), {}, optimizer, std::as_const(optimizer_idx));
    *loss = divisor == 1 ? share : loss->detach();
    if (!is_trial) result.loss = *loss;
    return share;
  };

  if (state.accumulation.closes_window()) {
    result.updated |= update(parts, optimizer, optimizer_idx, forward_and_backward);
  } else {
    forward_and_backward();
  }
  return *std::move(output);
}

/// Gives the batch to each optimizer in turn. With several, the output is a list with an entry for each.
template <class Parts, class Batch>
auto optimize_automatically(Parts& parts, Batch& batch, std::int64_t expected, StepResult& result) {
  auto& optimizers = parts.optimizers;
  if constexpr (Parts::Optimizers::size == 1) {
    return optimize(parts, optimizers.get(), 0, batch, expected, result);
  } else {
    std::vector<decltype(run_training_step(parts, batch, 0))> outputs;
    optimizers.for_each([&](auto& optimizer, std::int64_t optimizer_idx) {
      const auto toggled = optimizers.toggle(optimizer_idx);
      const ScopedValue present{parts.state.loop.optimizer_idx, optimizer_idx};
      outputs.push_back(optimize(parts, optimizer, optimizer_idx, batch, expected, result));
      detach_output(outputs.back());
    });
    return outputs;
  }
}

}  // namespace fulmen::detail
