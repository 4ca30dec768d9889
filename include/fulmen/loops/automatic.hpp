#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/core/step_output.hpp>
#include <fulmen/loops/batches.hpp>
#include <fulmen/loops/update.hpp>

// Automatic optimization: the step returns a loss, and the loop does the rest.

namespace fulmen::detail {

/// Counts a batch into its window, and returns what to divide its loss by. `expected` batches are still to come,
/// this one included.
double enter_window(GradientWindow& window, auto& optimizer, double weight, std::int64_t expected,
                    const RunState& state) {
  if (state.options.lightning_compatible) {
    window.divisor = window.weight = static_cast<double>(state.accumulate);
    return window.divisor;
  }
  // A loss is never multiplied up, which could overflow in float16: a heavy batch shrinks the earlier ones instead.
  if (window.weight == 0 || weight > window.divisor) {
    const double divisor = window.weight + (weight * static_cast<double>(expected));
    if (window.weight > 0) scale_gradients(optim::parameters(optimizer), window.divisor / divisor);
    window.divisor = divisor;
  }
  window.weight += weight;
  return window.divisor / weight;
}

template <class Run, class Batch>
auto run_training_step(Run& run, Batch& batch, const std::int64_t optimizer_idx) {
  const std::int64_t batch_idx = run.batch_idx();
  auto output = end_step<Stage::fit>(
      run, run.accelerator().template step<Stage::fit>(batch, [&]<class Model, class Part>(Model& module, Part& part) {
        constexpr int arity = arity_v<hooks::training_step, Model, Part, const std::int64_t, const std::int64_t>;
        static_assert(Run::Optimizers::size == 1 || arity < 1 || arity == 3,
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

/// Forward and backward for one optimizer, and its update if the batch closes the window.
template <class Run, class Optimizer, class Batch>
auto optimize(Run& run, Optimizer& optimizer, std::int64_t optimizer_idx, Batch& batch, std::int64_t expected,
              StepResult& result) {
  constexpr bool differentiated = std::remove_reference_t<decltype(run.accelerator())>::capabilities.differentiates;
  RunState& state = state_of(run);
  GradientWindow& window = progress_of(run, optimizer_idx).window;
  std::optional<decltype(run_training_step(run, batch, optimizer_idx))> output;

  const auto forward_and_backward = [&, before = window]() -> at::Tensor {
    output.emplace(run_training_step(run, batch, optimizer_idx));
    at::Tensor* loss = loss_of(*output);
    state.had_loss = loss != nullptr;
    const double weight = loss != nullptr ? weight_of(*output) : 0;
    if (weight > 0 && !differentiated) check_loss(*loss);
    window = state.progress.window_batches == 0 ? GradientWindow{} : before;
    if (state.progress.window_batches == 0) zero_gradients(run, optimizer, optimizer_idx);
    if (weight == 0) return {};

    const LossWatch::Step step{run.global_step(), run.current_epoch(), run.batch_idx()};
    differentiated ? state.loss_watch.observe(loss->mean(), step) : state.loss_watch.observe(*loss, step);
    const double divisor = enter_window(window, optimizer, weight, expected, state);
    at::Tensor share = run.accelerator().backward(divisor == 1 ? *loss : loss->div(divisor), {}, optimizer,
                                                  std::as_const(optimizer_idx));
    result.loss = *loss = divisor == 1 ? share : loss->detach();
    return share;
  };

  if (state.closes_window) {
    result.updated |= update(run, optimizer, optimizer_idx, forward_and_backward);
  } else {
    forward_and_backward();
  }
  return *std::move(output);
}

/// Gives the batch to each optimizer in turn. With several, the output is a list with an entry for each.
template <class Run, class Batch>
auto optimize_automatically(Run& run, Batch& batch, std::int64_t expected, StepResult& result) {
  auto& optimizers = run.optimizers();
  if constexpr (Run::Optimizers::size == 1) {
    return optimize(run, optimizers.get(), 0, batch, expected, result);
  } else {
    std::vector<decltype(run_training_step(run, batch, 0))> outputs;
    optimizers.for_each([&](auto& optimizer, std::int64_t optimizer_idx) {
      const auto toggled = optimizers.toggle(optimizer_idx);
      outputs.push_back(optimize(run, optimizer, optimizer_idx, batch, expected, result));
      detach_output(outputs.back());
    });
    return outputs;
  }
}

}  // namespace fulmen::detail
