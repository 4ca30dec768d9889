#pragma once

#include <concepts>
#include <utility>
#include <variant>

#include <fulmen/optim/adam.hpp>
#include <fulmen/optim/detail/one_of.hpp>
#include <fulmen/optim/lbfgs.hpp>
#include <fulmen/optim/muon.hpp>
#include <fulmen/optim/sgd.hpp>

namespace fulmen::detail {

/// The variant depends on a parameter, so that only programs which use it compile all that it can hold.
template <class... Optimizers>
class OptimizerVariant : public OneOf<OptimizerVariant<Optimizers...>> {
 public:
  /// Takes over the optimizer.
  template <class O>
    requires(std::same_as<O, Optimizers> || ...)
  OptimizerVariant(O optimizer) : held_{std::move(optimizer)} {}

  /// Calls `function` with the optimizer as its own type.
  decltype(auto) visit(auto&& function) { return std::visit(function, held_); }
  decltype(auto) visit(auto&& function) const { return std::visit(function, held_); }

  /// Whether it is `LBFGS`.
  [[nodiscard]] bool takes_closure() const {
    return visit([](const auto& optimizer) { return needs_closure(optimizer); });
  }

  /// Drops the gradients.
  void zero_grad() {
    visit([](auto& optimizer) { optimizer.zero_grad(); });
  }

  /// The state of the optimizer that it holds, which may also be loaded into that alone.
  [[nodiscard]] State state_dict() const {
    return visit([](const auto& optimizer) { return optimizer.state_dict(); });
  }
  /// Restores it, or throws `StateError` and changes nothing.
  void load_state_dict(const State& state) {
    visit([&](auto& optimizer) { optimizer.load_state_dict(state); });
  }

 private:
  friend OneOf<OptimizerVariant>;
  static void count_step() {}

  std::variant<Optimizers...> held_;
};

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Whichever of fulmen's optimizers is chosen at run time. Each of them converts to it.
using AnyOptimizer = detail::OptimizerVariant<SGD, Adam, AdamW, Muon, LBFGS>;

}  // namespace fulmen::optim
