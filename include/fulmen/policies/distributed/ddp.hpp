#pragma once

#include <utility>

#include <fulmen/comm/gloo.hpp>
#include <fulmen/policies/distributed/ddp_run.hpp>
#include <fulmen/policies/distributed/process_per_rank.hpp>

namespace fulmen {

/// Trains one module per process, each on its share of the data, and averages their gradients. Every process runs the
/// same program and makes the same calls on its trainer.
template <class C = Gloo>
class Ddp : public detail::ProcessPerRank<C> {
 public:
  /// Connects to the other ranks, which the launcher's variables describe.
  Ddp() : Ddp{DdpOptions{}} {}
  explicit Ddp(const DdpOptions& options) : Ddp{C(), options} {}
  /// Uses a communicator that is connected already.
  explicit Ddp(C communicator, const DdpOptions& options = {})
      : detail::ProcessPerRank<C>{"Ddp", std::move(communicator), options} {}

  /// Gives every rank the weights and buffers of rank 0.
  detail::DdpRun<C> connect(RunContext& run, const torch::nn::Module& module) {
    return this->template begin_run<detail::DdpRun<C>>(run, module);
  }
};

}  // namespace fulmen
