#pragma once

#include <cstdint>
#include <utility>

#include <fulmen/comm/gloo.hpp>
#include <fulmen/optim/handover.hpp>
#include <fulmen/policies/distributed/process_per_rank.hpp>
#include <fulmen/policies/distributed/sharded_run.hpp>
#include <fulmen/protocol/declared.hpp>

namespace fulmen {

/// Trains as `Ddp` does, but each parameter's gradient and optimizer state are on one rank only (ZeRO stage 2).
template <class C = Gloo>
class Sharded : public detail::ProcessPerRank<C> {
 public:
  /// A line search and a step that optimizes by itself would need all gradients.
  static constexpr Capabilities capabilities{.closures = false, .manual_optimization = false, .shards_state = true};

  /// Connects to the other ranks, which the launcher's variables describe.
  Sharded() : Sharded{DdpOptions{}} {}
  explicit Sharded(const DdpOptions& options) : Sharded{C(), options} {}
  /// Uses a communicator that is connected already.
  explicit Sharded(C communicator, const DdpOptions& options = {})
      : detail::ProcessPerRank<C>{"Sharded", std::move(communicator), options} {}

  /// Gives every rank the weights and buffers of rank 0.
  template <class Model, class Optimizers>
  detail::ShardedRun<C> connect(RunContext& run, Model& module, Optimizers& optimizers) {
    optimizers.for_each([]<class Optimizer>(Optimizer& /*each*/, std::int64_t /*index*/) {
      static_assert(
          !detail::Specializes<Optimizer, optim::Handover>,
          "fulmen: Sharded divides one optimizer's state for a whole run, so it cannot follow a Handover. Use Ddp.");
    });
    static_assert(!is_overridden_v<hooks::configure_gradient_clipping, Model> &&
                      !is_overridden_v<hooks::optimizer_zero_grad, Model>,
                  "fulmen: under Sharded a rank has only some gradients, which configure_gradient_clipping and "
                  "optimizer_zero_grad would take for all. Remove the hook, and set gradient_clip_val to clip.");
    return this->template begin_run<detail::ShardedRun<C>>(run, module);
  }
};

}  // namespace fulmen
