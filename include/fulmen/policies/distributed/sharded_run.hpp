#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <fulmen/optim/access.hpp>
#include <fulmen/policies/distributed/parameter_owners.hpp>
#include <fulmen/policies/distributed/ranks_in_step.hpp>
#include <fulmen/policies/distributed/shard_reducer.hpp>
#include <fulmen/tensor/backward.hpp>
#include <fulmen/tensor/clipping.hpp>
#include <fulmen/tensor/gradient_norms.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen::detail {

/// What `Sharded` keeps for one run. Only a parameter's owner gets its gradient, so only there does the optimizer step
/// it and make a state for it.
template <Communicator C>
class ShardedRun : public RanksInStep<C> {
 public:
  ShardedRun(C& communicator, const RunContext& run, const torch::nn::Module& module, std::int64_t bucket_bytes,
             bool shares_buffers)
      : RanksInStep<C>{"Sharded", communicator, run, module, shares_buffers},
        bucket_bytes_{bucket_bytes},
        owners_{communicator.size()} {}

  bool keeps_state_of(auto& run, const at::Tensor& parameter) {
    return owners_.of(parameter, run.optimizers()) == run.global_rank();
  }

  void on_train_batch_start(auto& run) {
    RanksInStep<C>::on_train_batch_start();
    run.optimizers().for_each(
        [&](const auto& /*optimizer*/, std::int64_t index) { windows_before_[index] = run.gradient_window(index); });
  }

  bool optimizer_step(auto& run, auto& optimizer, auto& closure, auto& next) {
    weight_.reset();
    const bool stepped = next(optimizer, closure);
    if (run.world_size() > 1) reducer_for(run, optimizer).share_weights();
    return stepped;
  }

  /// Each backward pass communicates, or a window would leave every gradient on every rank.
  template <class Run>
  void backward(Run& run, const at::Tensor& loss, const BackwardOptions& options, auto& next) {
    const std::int64_t index = run.optimizer_idx();
    // A rank that has had no loss so far holds its share of the others' gradients all the same.
    if (const GradientWindow before = windows_before_.at(index); run.accumulated_batches() > 0 && before.weight == 0) {
      run.optimizers().visit(index, [&](auto& optimizer) {
        scale_gradients(optim::parameters(optimizer), before.divisor / run.gradient_window(index).divisor);
      });
    }
    if (!exchange_during(run, [&] { next(loss, options); })) next(loss, options);
  }

  void skip_backward(auto& run, auto& next) {
    RanksInStep<C>::skip_backward(run, next);
    exchange_during(run, NoBackward{});
  }

  GradientWindow reduce_gradients(auto& run, auto& optimizer, GradientWindow window) {
    if (run.world_size() == 1) return window;
    // A parameter that was frozen during the window must not move, since nobody would send it on.
    for (const at::Tensor& parameter : optim::parameters(optimizer)) {
      if (!parameter.requires_grad()) parameter.mutable_grad().reset();
    }
    return {.divisor = window.divisor,
            .weight = weight_ ? *weight_ : reducer_for(run, optimizer).round(window, NoBackward{})};
  }

  void clip_grad_by_norm(RunContext& run, const std::vector<at::Tensor>& parameters, double limit) {
    const c10::NoGradGuard no_grad;
    const auto own = gradient_values(parameters);
    const at::Tensor squares = own.empty() ? at::zeros({}, at::TensorOptions{at::kDouble}.device(run.device()))
                                           : norms_of(own, 2).to(at::kDouble).square().sum();
    const at::Tensor norm = all_reduced(this->communicator(), squares, ReduceOp::sum).sqrt();
    if (!own.empty())
      scale_gradients(parameters,
                      clipping_factor(norm, limit).to(c10::toRealValueType(at_least_float(own.front().scalar_type()))));
  }

  Metrics track_grad_norm(auto& run, auto& optimizer, double order) {
    const c10::NoGradGuard no_grad;
    const std::vector<at::Tensor> parameters = optim::parameters(optimizer);
    const at::Tensor all = at::full({std::ssize(parameters)}, -1, at::kDouble);  // where there is no gradient
    std::vector<std::int64_t> places;
    for (std::int64_t i = 0; i < std::ssize(parameters); ++i) {
      if (parameters[i].grad().defined()) places.push_back(i);
    }
    if (!places.empty())
      all.index_copy_(0, at::tensor(places), norms_of(gradient_values(parameters), order).cpu().to(at::kDouble));
    const at::Tensor norms = this->communicator().all_gather(all).amax(0);  // which keeps NaN, as MAX may not
    std::vector<at::Tensor> measured;
    for (const auto* norm = values_of<double>(norms); const at::Tensor& parameter : parameters) {
      if (!(*norm++ < 0)) measured.push_back(parameter);
    }
    if (measured.empty()) return {};
    return name_norms(run.module(), measured, norms.masked_select(norms.lt(0).logical_not()), order,
                      run.group_separator())
        .read();
  }

 private:
  template <class Run>
  bool exchange_during(Run& run, const auto& backward) {
    if (run.world_size() == 1 || !this->template may_overlap<Run>()) return false;
    run.optimizers().visit(run.optimizer_idx(), [&](auto& optimizer) {
      weight_ = reducer_for(run, optimizer).round(run.gradient_window(run.optimizer_idx()), backward);
    });
    return true;
  }

  ShardReducer<C>& reducer_for(auto& run, const auto& optimizer) {
    std::vector<at::Tensor> trained = optim::parameters(optimizer);
    std::erase_if(trained, [](const at::Tensor& each) { return !each.requires_grad(); });
    std::unique_ptr<ShardReducer<C>>& reducer = reducers_[&optimizer];
    if (reducer && reducer->serves(trained)) return *reducer;
    std::vector<int> owners;
    owners.reserve(trained.size());
    for (const at::Tensor& parameter : trained) owners.push_back(owners_.of(parameter, run.optimizers()));
    reducer = std::make_unique<ShardReducer<C>>(this->communicator(), std::move(trained), owners, bucket_bytes_);
    return *reducer;
  }

  std::int64_t bucket_bytes_;
  ParameterOwners owners_;
  std::map<std::int64_t, GradientWindow> windows_before_;             // the present batch
  std::map<const void*, std::unique_ptr<ShardReducer<C>>> reducers_;  // by optimizer
  std::optional<double> weight_;  // of all ranks, if the present update's gradients have reached their owners
};

}  // namespace fulmen::detail
