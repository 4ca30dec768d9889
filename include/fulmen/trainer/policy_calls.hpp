#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/optim/access.hpp>
#include <fulmen/protocol/policy_chain.hpp>
#include <fulmen/protocol/stage_hooks.hpp>
#include <fulmen/tensor/backward.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen::detail {

/// All that the loops ask of the policies. Each member is one call that a policy may take over, with its default.
template <class Parts, class Bound, class Model, class Optimizers>
class PolicyCalls : public PolicyChain<Parts, Bound, Model, Optimizers> {
  using Base = PolicyChain<Parts, Bound, Model, Optimizers>;
  using Tensors = std::vector<at::Tensor>;

  static constexpr auto do_nothing = [](const auto&...) {};
  static constexpr auto unchanged = [](auto& value) { return std::move(value); };

  template <class Call>
  void change_in_place(auto fallback, auto& batch) {
    static_assert(std::is_void_v<decltype(this->template forward<Call>(fallback, batch))>,
                  "fulmen: a policy's convert_input and batch_to_device work in place, and nothing takes what they "
                  "return. Take `auto& batch`, assign to it, and return void.");
    this->template forward<Call>(fallback, batch);
  }

 public:
  using Base::Base;

  void convert_module() { this->template forward_unconnected<calls::convert_module>(do_nothing, this->parts().module); }
  void pre_dispatch() { this->template forward<calls::pre_dispatch>(do_nothing); }
  void dispatch() { this->template forward<calls::dispatch>(do_nothing); }
  void share_buffers() { this->template forward<calls::share_buffers>(do_nothing); }
  void post_training() { this->template forward<calls::post_training>(do_nothing); }
  void post_dispatch() { this->template forward<calls::post_dispatch>(do_nothing); }

  template <class Results>
  Results results(Results value) {
    return this->template forward<calls::results>(unchanged, value);
  }

  StopRequests share_stop_requests(StopRequests own) {
    return this->template forward<calls::share_stop_requests>(unchanged, own);
  }

  /// The source that the loop reads in place of the user's.
  auto prepare_dataloader(auto& source, Stage stage) {
    const auto as_it_is = [](auto& own, Stage) { return std::addressof(own); };
    return this->template forward_unconnected<calls::prepare_dataloader>(as_it_is, source, stage);
  }

  void convert_input(auto& batch) { change_in_place<calls::convert_input>(do_nothing, batch); }

  void batch_to_device(auto& batch) {
    const auto move = [&, device = this->parts().run.device()](auto& own) {
      for_each_tensor(own, [&](at::Tensor& tensor) {
        if (tensor.device() != device) tensor = this->parts().state.uploader(tensor, device);
      });
    };
    change_in_place<calls::batch_to_device>(move, batch);
  }

  /// The precision's scope for a stage's steps.
  template <Stage stage>
  [[nodiscard]] auto step_context() {
    using Call = typename StageHooks<stage>::context_call;
    using Chosen = std::conditional_t<Base::template taken_over<Call>, Call, calls::forward_context>;
    return this->template forward<Chosen>([] { return Nothing{}; });
  }

  /// Runs `step(module, batch)`. The scope opens innermost, so it holds on whichever thread a strategy runs the step.
  template <Stage stage>
  auto step(auto& batch, auto step) {
    using Hooks = StageHooks<stage>;
    constexpr bool may_divide = Base::template taken_over<typename Hooks::step_call>;
    [[maybe_unused]] const auto own_thread = may_divide ? std::this_thread::get_id() : std::thread::id{};
    const auto in_scope = [&](auto& module, auto& part) {
      // What a step logs weighs the rows that it is given. On a strategy's own threads its logs are diverted.
      [[maybe_unused]] std::optional<ScopedValue<std::optional<std::int64_t>>> rows;
      if constexpr (may_divide) {
        if (static_cast<const void*>(std::addressof(part)) != std::addressof(batch) &&
            std::this_thread::get_id() == own_thread)
          rows.emplace(this->parts().state.logbook.batch_rows(), batch_size(part));
      }
      [[maybe_unused]] const auto scope = step_context<stage>();
      return result_or_nothing([&] { return step(module, part); });
    };
    return as_hook<typename Hooks::step, Model>(this->parts(), Section::module, [&] {
      return result_or_nothing(
          [&] { return this->template forward<typename Hooks::step_call>(in_scope, this->parts().module, batch); });
    });
  }

  /// The policies' `*_step_end`: each of them runs, and what one returns replaces the output.
  template <Stage stage, class Output>
  Output step_end(Output output) {
    using Hook = typename StageHooks<stage>::step_end;
    auto policies = this->observers();
    for_each_callback<Hook>(policies, [&]<class Policy>(Policy& policy) {
      auto result = result_or_nothing([&] {
        return as_hook<Hook, Policy>(this->parts(), Section::accelerator, [&] {
          return call_longest<typename StageHooks<stage>::step_end_call, 2>(policy, this->parts().run, output);
        });
      });
      if constexpr (Something<decltype(result)>) output = std::move(result);
    });
    return output;
  }

  /// All that `optimizers.backward` does, which is `action(loss, options)`.
  void manual_backward(const at::Tensor& loss, const BackwardOptions& options, auto action) {
    this->template forward<calls::manual_backward>(action, loss, options);
  }

  /// All that `optimizers.step` does, which is `action(optimizer_idx, closure)`.
  bool manual_step(std::int64_t optimizer_idx, auto& closure, auto action) {
    return this->template forward<calls::manual_step>(action, optimizer_idx, closure);
  }

  /// One backward pass with its hooks, which fire whatever a policy replaces.
  /// Returns the loss, detached. The module's own hook also gets `optimizer...`.
  at::Tensor backward(const at::Tensor& loss, const BackwardOptions& options = {}, auto&&... optimizer) {
    const auto differentiate = [&](const at::Tensor& root, const BackwardOptions& how) {
      if constexpr (is_overridden_v<hooks::backward, Model>) {
        refuse_lost_options(how);
        call_on<hooks::backward>(this->parts(), this->parts().module, root, optimizer...);
      } else {
        run_backward(root, how);
      }
    };
    const at::Tensor root = this->template forward<calls::pre_backward>(unchanged, loss);
    notify<hooks::on_before_backward>(this->parts(), root);
    timed(this->parts(), Section::loop, "backward",
          [&] { this->template forward<calls::backward>(differentiate, root, options); });
    notify<hooks::on_after_backward>(this->parts());
    return this->template forward<calls::post_backward>([](const at::Tensor& own) { return own.detach(); }, loss);
  }

  void skip_backward() { this->template forward<calls::skip_backward>(do_nothing); }

  bool keeps_state_of(const at::Tensor& parameter) {
    return this->template forward<calls::keeps_state_of>([](const at::Tensor&) { return true; }, parameter);
  }

  /// Runs `closure`, which makes the gradients, and updates the weights. False if a policy dropped the update.
  /// It may be true for an update that a GPU drops, unless a schedule or the caller of `step` depends on the answer.
  bool optimizer_step(auto& optimizer, auto& closure, std::int64_t optimizer_idx = 0) {
    const auto update = [&]<class Optimizer>(Optimizer& own, auto& compute) {
      if constexpr (is_overridden_v<hooks::optimizer_step, Model>) {
        call_on<hooks::optimizer_step>(this->parts(), this->parts().module, own, compute, optimizer_idx);
      } else if constexpr (may_need_closure_v<Optimizer>) {
        timed(this->parts(), Section::loop, "update", [&] { own.step(compute); });
      } else {
        compute();
        timed(this->parts(), Section::loop, "update", [&] { own.step(); });
      }
      return true;
    };
    static_assert(
        !std::is_void_v<decltype(this->template forward<calls::optimizer_step>(update, optimizer, closure))>,
        "fulmen: a policy's optimizer_step must return whether it stepped, as next(optimizer, closure) does.");
    return this->template forward<calls::optimizer_step>(update, optimizer, closure);
  }

  /// Sums gradients and weights over replicas and ranks, and returns what the gradients then hold.
  GradientWindow reduce_gradients(auto& optimizer, GradientWindow window) {
    const auto alone = [](const auto&, GradientWindow own) { return own; };
    return this->template forward<calls::reduce_gradients>(alone, optimizer, window);
  }

  void unscale_gradients(auto& optimizer) { this->template forward<calls::unscale_gradients>(do_nothing, optimizer); }

  /// The parameters whose gradients are measured and clipped.
  Tensors main_params(auto& optimizer) {
    return this->template forward<calls::main_params>([](auto& own) { return optim::parameters(own); }, optimizer);
  }

  /// The norms, still on their device.
  GradientNorms measure_gradients(auto& optimizer, double order) {
    return gradient_norms(this->parts().module, main_params(optimizer), order, this->parts().run.group_separator());
  }

  Metrics track_grad_norm(auto& optimizer, double order) {
    const auto measure = [&](auto& own, double norm_order) { return measure_gradients(own, norm_order).read(); };
    return this->template forward<calls::track_grad_norm>(measure, optimizer, order);
  }

  void clip_gradients(auto& optimizer, const Clipping& clipping) {
    const auto clip = [&](auto& own, const Clipping& how) {
      const Tensors parameters = main_params(own);
      if (how.algorithm == ClipAlgorithm::norm) {
        this->template forward<calls::clip_grad_by_norm>(clip_by_norm, parameters, how.limit);
      } else {
        this->template forward<calls::clip_grad_by_value>(clip_by_value, parameters, how.limit);
      }
    };
    if (clipping.limit > 0) this->template forward<calls::clip_gradients>(clip, optimizer, clipping);
  }
};

}  // namespace fulmen::detail
