#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/optim/access.hpp>
#include <fulmen/protocol/optimizer_set.hpp>
#include <fulmen/resume/party_states.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/tensor/buffers_before.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

/// A run as it was before the batch that is under way, so that an exception can take that batch back.
class BatchStart {
 public:
  template <class Parts>
  void keep(Parts& parts) {
    constexpr std::int64_t most_state_bytes = 1 << 20;  // to copy for each batch
    RunState& state = parts.state;
    random_ = random_state(state.setup.placement.devices);
    logged_ = state.logbook.current();
    windows_.assign(state.accumulation.optimizers().begin(), state.accumulation.optimizers().end());
    buffers_.keep(parts.module, state.position.epoch());
    states_.keep(parts, most_state_bytes);
    constexpr bool steps_by_hand =
        is_manual_v<typename Parts::ModuleType> || module_has_v<hooks::optimizer_step, Parts>;
    const bool has_gradients =
        steps_by_hand || module_has_v<hooks::optimizer_zero_grad, Parts> || state.position.window_batches() > 0;
    optimizers_.clear();
    parameters_.clear();
    parts.optimizers.for_each([&](auto& optimizer, std::int64_t index) {
      // Only an update that ends the batch cannot be followed by an exception.
      const bool may_move = steps_by_hand || std::cmp_less(index + 1, Parts::Optimizers::size) ||
                            parts.configured[static_cast<std::size_t>(index)].takes_closure;
      optimizers_.push_back(may_move && can_be_loaded<decltype(optimizer)>
                                ? transform_tensors(optim::state_dict(optimizer), clone)
                                : State{});
      for (const at::Tensor& parameter : optim::parameters(optimizer))
        parameters_.push_back({parameter, may_move ? clone(parameter) : at::Tensor{},
                               has_gradients ? clone(parameter.grad()) : at::Tensor{}});
    });
  }

  /// The batch has been counted, or there was none.
  void forget() { random_.reset(); }

  /// Undoes the batch that is under way, if any, and returns the random state from before it, for a checkpoint. The
  /// generators themselves are never rewound.
  template <class Parts>
  std::optional<State> put_back(Parts& parts) {
    std::optional<State> random = std::exchange(random_, std::nullopt);
    if (!random) return random;
    parts.state.logbook.current() = logged_;
    std::ranges::copy(windows_, parts.state.accumulation.optimizers().begin());
    buffers_.put_back();
    for (const auto& [parameter, values, gradient] : parameters_) {
      if (values.defined() && values.sizes() == parameter.sizes()) parameter.detach().copy_(values);
      parameter.mutable_grad() = gradient;
    }
    parts.optimizers.for_each([&](auto& optimizer, std::int64_t index) {
      if (const State& kept = optimizers_.at(static_cast<std::size_t>(index)); !kept.is_none())
        optim::load_state_dict(optimizer, kept);
    });
    states_.put_back(parts);
    return random;
  }

 private:
  struct Parameter {
    at::Tensor live, values, gradient;
  };

  template <class O>
  static constexpr bool can_be_loaded = TorchOptimizer<O> || requires(O optimizer) { optimizer.state_dict(); };

  static at::Tensor clone(const at::Tensor& tensor) { return tensor.defined() ? tensor.detach().clone() : tensor; }

  std::optional<State> random_;  // while a batch is under way
  LoggedValues logged_;
  std::vector<OptimizerProgress> windows_;
  BuffersBefore buffers_;
  State::List optimizers_;
  std::vector<Parameter> parameters_;
  KeptStates<hooks::training_step, hooks::on_train_batch_start, hooks::on_before_zero_grad, hooks::on_before_backward,
             hooks::on_after_backward, hooks::on_before_optimizer_step>
      states_;
};

template <class Parts>
inline constexpr bool takes_batches_back_v = AmongCallbacks<typename Parts::Callbacks>::one_saves_on_exception;

}  // namespace fulmen::detail
