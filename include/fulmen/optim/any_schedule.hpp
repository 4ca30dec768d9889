#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <utility>
#include <variant>

#include <fulmen/optim/schedules/cosine.hpp>
#include <fulmen/optim/schedules/decay.hpp>
#include <fulmen/optim/schedules/one_cycle.hpp>
#include <fulmen/optim/schedules/plateau.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// The variant depends on a parameter, so that only programs which use it compile all that it can hold.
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

  // Only that one observes, and has a state.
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

/// Whichever of fulmen's schedules is chosen at run time, or none. Each but `LambdaLR` converts to it.
using AnySchedule = detail::ScheduleVariant<StepLR, MultiStepLR, ExponentialLR, LinearLR, CosineAnnealingLR,
                                            CosineAnnealingWarmRestarts, WarmupCosineLR, OneCycleLR, ReduceLROnPlateau>;

}  // namespace fulmen::optim
