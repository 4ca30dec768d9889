#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/optim/access.hpp>
#include <fulmen/optim/detail/groups.hpp>

namespace fulmen::detail {

/// References to what a parameter group of any optimizer has.
struct GroupView {
  struct Options {
    double& lr;
  };

  const std::vector<at::Tensor>& params;
  Options options;
  double* momentum;  ///< Null if there is none.
};

/// The base of `AnyOptimizer` and `Handover`, which pass each call on to the optimizer that `Self::visit` gives.
template <class Self>
class OneOf {
 public:
  /// Each group's `params` and `options.lr`.
  [[nodiscard]] std::vector<GroupView> param_groups() {
    return self().visit([](auto& optimizer) {
      std::vector<GroupView> views;
      for (auto&& group : optimizer.param_groups())
        views.push_back({group.params, {group.options.lr}, group_momentum(group)});
      return views;
    });
  }

  /// Updates the parameters. An optimizer that needs a closure is an error here.
  void step() {
    self().visit([]<class O>([[maybe_unused]] O& optimizer) {
      if constexpr (always_needs_closure_v<O>) {
        misconfigured("[LBFGS] step needs a closure that makes the gradients and returns the loss. Pass one.");
      } else {
        optimizer.step();
      }
    });
    self().count_step();
  }

  /// Updates them with the gradients that `closure` makes, and returns its loss.
  at::Tensor step(auto&& closure) {
    at::Tensor loss = self().visit([&]<class O>(O& optimizer) -> at::Tensor {
      if constexpr (may_need_closure_v<O>) {
        return optimizer.step(closure);
      } else {
        at::Tensor own = closure();
        optimizer.step();
        return own;
      }
    });
    self().count_step();
    return loss;
  }

  [[nodiscard]] bool skip_step_if(const at::Tensor& flag) {
    return self().visit([&]<class O>([[maybe_unused]] O& optimizer) {
      if constexpr (KnownOptimizer<O>)
        return optimizer.skip_step_if(flag);
      else
        return false;
    });
  }

  void delegate_step(const auto& wants, const auto& take) {
    self().visit([&]<class O>([[maybe_unused]] O& optimizer) {
      if constexpr (KnownOptimizer<O>) optimizer.delegate_step(wants, take);
    });
  }

 private:
  friend Self;
  OneOf() = default;

  Self& self() { return static_cast<Self&>(*this); }
};

}  // namespace fulmen::detail
