#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <ATen/ops/zeros.h>
#include <torch/nn/module.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/comm/gloo.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/policies/distributed/gradient_reducer.hpp>
#include <fulmen/policies/distributed/process_per_rank.hpp>
#include <fulmen/policies/distributed/ranks_in_step.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen::detail {

/// What `Ddp` keeps for one run. It gives each rank the mean of all gradients.
template <Communicator C>
class DdpRun : public RanksInStep<C> {
 public:
  DdpRun(C& communicator, const RunContext& run, const torch::nn::Module& module, std::int64_t bucket_bytes,
         bool shares_buffers)
      : RanksInStep<C>{"Ddp", communicator, run, module, shares_buffers}, bucket_bytes_{bucket_bytes} {}

  template <class Optimizer>
  bool optimizer_step(auto& run, Optimizer& optimizer, auto& closure, auto& next) {
    if (this->communicator().size() == 1) return next(optimizer, closure);
    Update update{.parameters = optim::parameters(optimizer)};
    run.optimizers().for_each([&](const auto& each, std::int64_t index) {
      if (static_cast<const void*>(&each) == &optimizer) update.index = index;
    });
    const auto [known, is_new] = searches_.try_emplace(&optimizer);
    if (is_new) known->second = needs_closure(optimizer);
    const bool searches = known->second;
    const ScopedValue updating{update_, &update};
    return next(optimizer, [&] {
      const at::Tensor loss = closure();
      return searches ? mean_loss(loss) : loss;  // or the ranks' line searches would part ways
    });
  }

  /// Only the backward pass that closes a window communicates.
  template <class Run>
  void backward(Run& run, const at::Tensor& loss, const BackwardOptions& options, auto& next) {
    Reducer* reducer = update_ != nullptr && this->template may_overlap<Run>() ? choose_reducer() : nullptr;
    if (reducer == nullptr) return next(loss, options);
    reducer->overlap(run.gradient_window(update_->index).divisor, [&] { next(loss, options); });
  }

  GradientWindow reduce_gradients(RunContext& /*run*/, const auto& /*optimizer*/, GradientWindow window) {
    Reducer* reducer = update_ != nullptr ? choose_reducer() : nullptr;
    if (reducer == nullptr) return window;
    const double weight = reducer->sum(window.divisor, window.weight);
    const GradientWindow total{.divisor = weight > 0 ? weight : 1, .weight = weight};
    reducer->deliver(1 / total.divisor);
    update_->share = window.divisor / total.divisor;
    return total;
  }

 private:
  using Reducer = GradientReducer<C>;

  struct Update {
    std::vector<at::Tensor> parameters{};
    std::int64_t index = 0;
    double share = 1;  ///< Of this rank's loss in the mean over all.
  };

  /// Frozen parameters are left out, so the buckets are laid out anew when a layer is frozen or thawed.
  Reducer* choose_reducer() {
    std::unique_ptr<Reducer>& reducer = reducers_[update_->index];
    if (reducer && reducer->under_way()) return reducer.get();
    std::vector<at::Tensor> trained = update_->parameters;
    std::erase_if(trained, [](const at::Tensor& each) { return !each.requires_grad() && !each.grad().defined(); });
    if (trained.empty()) return nullptr;
    if (!reducer || !reducer->serves(trained)) {
      reducer = std::make_unique<Reducer>(this->communicator(), std::move(trained), bucket_bytes_);
    }
    return reducer.get();
  }

  at::Tensor mean_loss(const at::Tensor& loss) {
    const at::Tensor own = loss.defined() ? loss.detach().reshape({}).to(at::kDouble) : at::zeros({}, at::kDouble);
    return all_reduced(this->communicator(), own * update_->share, ReduceOp::sum);
  }

  std::int64_t bucket_bytes_;
  std::map<std::int64_t, std::unique_ptr<Reducer>> reducers_;
  std::map<const void*, bool> searches_;  // by optimizer, since asking may take a dynamic_cast
  Update* update_ = nullptr;              // set within optimizer_step
};

}  // namespace fulmen::detail

namespace fulmen {

/// Trains a copy of the module in each process, and averages their gradients. Every process takes its share of the
/// data, runs the same program and makes the same calls on its trainer.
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
