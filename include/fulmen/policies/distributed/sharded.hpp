#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <fulmen/comm/gloo.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/handover.hpp>
#include <fulmen/policies/distributed/process_per_rank.hpp>
#include <fulmen/policies/distributed/ranks_in_step.hpp>
#include <fulmen/policies/distributed/shard_reducer.hpp>
#include <fulmen/protocol/declared.hpp>
#include <fulmen/tensor/backward.hpp>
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
        loads_(static_cast<std::size_t>(communicator.size())) {}

  bool keeps_state_of(auto& run, const at::Tensor& parameter) { return owner_of(run, parameter) == run.global_rank(); }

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
  int owner_of(auto& run, const at::Tensor& parameter) {
    if (!owners_.contains(parameter.unsafeGetTensorImpl())) {
      run.optimizers().for_each([&](const auto& optimizer, std::int64_t) {
        for (const auto& group : groups_of(optimizer))
          this->assign_owners({std::begin(group_params(group)), std::end(group_params(group))});
      });
    }
    return owners_.at(parameter.unsafeGetTensorImpl()).second;
  }

  /// Gives each parameter, largest first, to the rank that has least so far. Frozen ones count too, so that an
  /// optimizer's state never has to move.
  void assign_owners(std::vector<at::Tensor> group) {
    std::ranges::stable_sort(group, std::greater{}, [](const at::Tensor& each) { return each.numel(); });
    for (const at::Tensor& parameter : group) {
      const auto least = std::ranges::min_element(loads_);
      const std::pair entry{parameter, static_cast<int>(least - loads_.begin())};
      if (owners_.emplace(parameter.unsafeGetTensorImpl(), entry).second) *least += parameter.numel();
    }
  }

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
    for (const at::Tensor& parameter : trained) owners.push_back(owner_of(run, parameter));
    reducer = std::make_unique<ShardReducer<C>>(this->communicator(), std::move(trained), owners, bucket_bytes_);
    return *reducer;
  }

  std::int64_t bucket_bytes_;
  std::vector<std::int64_t> loads_;                                     // the elements that each rank owns
  std::unordered_map<const void*, std::pair<at::Tensor, int>> owners_;  // the tensor keeps its address taken
  std::map<std::int64_t, GradientWindow> windows_before_;               // as they were before the present batch
  std::map<const void*, std::unique_ptr<ShardReducer<C>>> reducers_;    // by optimizer
  std::optional<double> weight_;  // of all ranks, if the present update's gradients have reached their owners
};

}  // namespace fulmen::detail

namespace fulmen {

/// `Ddp` with gradients and optimizer state divided among the ranks (ZeRO stage 2).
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
