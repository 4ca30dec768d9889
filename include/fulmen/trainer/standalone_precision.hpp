#pragma once

#include <tuple>
#include <utility>

#include <fulmen/protocol/bound_accelerator.hpp>
#include <fulmen/trainer/policy_calls.hpp>

namespace fulmen {

/// A precision policy for a loop that has no trainer. It takes a plain module. No hook runs, and nothing is
/// clipped. Constructing it casts the module, if the policy does that.
template <class P>
class StandalonePrecision : public RunContext {
  static_assert(Precision<P>, "fulmen: StandalonePrecision takes a precision policy, such as Bf16Mixed.");

  struct FixedDevice {
    [[nodiscard]] c10::Device device(int /*local_rank*/) const { return where; }
    c10::Device where;
  };
  struct OneProcess {
    [[nodiscard]] int global_rank() const { return 0; }
    [[nodiscard]] int world_size() const { return 1; }
  };
  using Bound = BoundAccelerator<FixedDevice, OneProcess, P>;

 public:
  StandalonePrecision(P precision, torch::nn::Module& module)
      : RunContext{{.placement = {.device = device_of(module)}}},
        bound_{{device()}, {}, std::move(precision)},
        parts_{.run = *this, .state = own_state(), .module = module, .policies = {parts_, bound_}} {
    parts_.policies.convert_module();
    parts_.policies.connect(module, parts_.data);
  }

  /// The policy.
  [[nodiscard]] P& precision() { return bound_.precision(); }
  /// The module.
  [[nodiscard]] torch::nn::Module& module() { return parts_.module; }

  /// The batch in the types that the policy wants.
  template <class Batch>
  [[nodiscard]] Batch convert_input(Batch batch) {
    parts_.policies.convert_input(batch);
    return batch;
  }

  /// A guard to hold while the forward pass runs.
  [[nodiscard]] auto forward_context() { return parts_.policies.template step_context<Stage::fit>(); }

  /// Differentiates the loss, and returns it detached.
  at::Tensor backward(const at::Tensor& loss, const BackwardOptions& options = {}) {
    return parts_.policies.backward(loss, options);
  }

  /// Updates the weights from the gradients that are there. False if the policy dropped the update.
  bool optimizer_step(auto& optimizer) {
    return optimizer_step(optimizer, [] { return at::Tensor{}; });
  }

  /// The same, where `closure` runs forward and backward and returns the loss.
  template <class Optimizer>
  bool optimizer_step(Optimizer& optimizer, auto closure) {
    static_assert(detail::capabilities_of<P>().closures || !detail::always_needs_closure_v<Optimizer>,
                  "fulmen: LBFGS cannot be used with a loss scaler. Use Bf16Mixed or Fp32, or another optimizer.");
    auto unscaled = [&] {
      at::Tensor loss = closure();
      parts_.policies.unscale_gradients(optimizer);
      return loss;
    };
    return parts_.policies.optimizer_step(optimizer, unscaled);
  }

 private:
  struct Parts {
    StandalonePrecision& run;
    detail::RunState& state;
    torch::nn::Module& module;
    detail::Nothing data{};
    std::tuple<> callbacks{};
    detail::PolicyCalls<Parts, Bound, torch::nn::Module, detail::Nothing> policies;
  };

  static c10::Device device_of(const torch::nn::Module& module) {
    const auto parameters = module.parameters();
    return parameters.empty() ? c10::Device{c10::kCPU} : parameters.front().device();
  }

  Bound bound_;
  Parts parts_;
};

}  // namespace fulmen
