#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <utility>
#include <variant>

#include <fulmen/optim/detail/one_of.hpp>
#include <fulmen/optim/lbfgs.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/optim/plateau.hpp>
#include <fulmen/optim/schedules.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// The type of `AnyOptimizer`. It is a template, so that only programs which use it compile all that it can hold.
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

  /// The chosen optimizer's state. That optimizer can also load it on its own.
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

/// The type of `AnySchedule`, which is a template for the same reason.
template <class... Schedules>
class ScheduleVariant {
 public:
  /// Leaves the rates alone.
  ScheduleVariant() = default;
  /// Takes over the schedule.
  template <class S>
    requires(std::same_as<S, Schedules> || ...)
  ScheduleVariant(S schedule) : held_{std::move(schedule)} {}

  /// Calls `function` with the schedule as its own type, or with `std::monostate`.
  decltype(auto) visit(auto&& function) { return std::visit(function, held_); }
  decltype(auto) visit(auto&& function) const { return std::visit(function, held_); }

  /// Whether it is `ReduceLROnPlateau`.
  [[nodiscard]] bool takes_metric() const { return std::holds_alternative<Plateau>(held_); }

  void update(std::int64_t step, std::span<optim::GroupRates> groups) const {
    visit([&]<class S>([[maybe_unused]] const S& schedule) {
      if constexpr (optim::Schedule<S>) schedule.update(step, groups);
    });
  }

  // Only `ReduceLROnPlateau` observes, and has a state.
  void observe(double metric, std::span<optim::GroupRates> groups) {
    if (takes_metric()) std::get<Plateau>(held_).observe(metric, groups);
  }
  [[nodiscard]] State state_dict() const { return takes_metric() ? std::get<Plateau>(held_).state_dict() : State{}; }
  void load_state_dict(const State& state) {
    if (takes_metric()) std::get<Plateau>(held_).load_state_dict(state);
  }

 private:
  using Plateau = optim::ReduceLROnPlateau;

  std::variant<std::monostate, Schedules...> held_;
};

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Whichever of fulmen's optimizers is chosen at run time. Each of them converts to it.
using AnyOptimizer = detail::OptimizerVariant<SGD, Adam, AdamW, Muon, LBFGS>;

/// Whichever of fulmen's schedules is chosen at run time, or none. Each but `LambdaLR` converts to it.
using AnySchedule = detail::ScheduleVariant<StepLR, MultiStepLR, ExponentialLR, LinearLR, CosineAnnealingLR,
                                            CosineAnnealingWarmRestarts, WarmupCosineLR, OneCycleLR, ReduceLROnPlateau>;

}  // namespace fulmen::optim
