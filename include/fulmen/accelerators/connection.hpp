#pragma once

#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <fulmen/accelerators/bound.hpp>
#include <fulmen/core/holders.hpp>
#include <fulmen/hooks/dispatch.hpp>

namespace fulmen::detail {

/// The state that a policy's `connect` returns for one run, or `Nothing`.
template <class Policy, class Model, class Optimizers>
auto connect_policy(Policy& policy, RunContext& run, Model& module, Optimizers& optimizers) {
  if constexpr (is_overridden_v<calls::connect, Policy>) {
    return result_or_nothing([&] { return call_longest<calls::connect, 1>(policy, run, module, optimizers); });
  } else {
    return Nothing{};
  }
}

/// The three policies with their per-run states, and the ways to reach them. A state stands before its policy.
/// Users reach it as `run.accelerator()`: the public members that have a `///` comment are promised to them.
template <class Run, class A, class S, class P, class Model, class Optimizers>
class Connection {
  template <class Policy>
  using StateOf = decltype(connect_policy(std::declval<Policy&>(), std::declval<RunContext&>(), std::declval<Model&>(),
                                          std::declval<Optimizers&>()));
  template <class T>
  using Ref = std::reference_wrapper<T>;

  static_assert(audit<StateOf<A>, role::policies>() && audit<StateOf<S>, role::policies>() &&
                audit<StateOf<P>, role::policies>());

 public:
  using Observers = std::tuple<Ref<std::optional<StateOf<A>>>, Ref<A>, Ref<std::optional<StateOf<S>>>, Ref<S>,
                               Ref<std::optional<StateOf<P>>>, Ref<P>>;

  Connection(Run& run, BoundAccelerator<A, S, P>& bound) : run_{run}, bound_{bound} {}

  /// The accelerator itself.
  [[nodiscard]] A& policy() { return bound_.policy(); }
  /// The strategy.
  [[nodiscard]] S& strategy() { return bound_.strategy(); }
  /// The precision.
  [[nodiscard]] P& precision() { return bound_.precision(); }
  /// The devices that the accelerator was asked for.
  [[nodiscard]] int device_count() const { return bound_.device_count(); }
  /// Waits for all ranks.
  void barrier(std::string_view name = "") { bound_.barrier(name); }
  /// The value that `source_rank` gave.
  [[nodiscard]] auto broadcast(const auto& value, int source_rank = 0) { return bound_.broadcast(value, source_rank); }
  /// The values of all ranks, in rank order.
  [[nodiscard]] auto all_gather(const auto& value) { return bound_.all_gather(value); }
  /// The tensor, reduced over all ranks.
  [[nodiscard]] at::Tensor reduce(const at::Tensor& tensor, Reduction reduction = Reduction::mean) {
    return bound_.reduce(tensor, reduction);
  }

  void connect(Model& module, Optimizers& optimizers) {
    const auto connect_into = [&]<class Policy>(auto& state, Policy& policy) {
      if constexpr (Something<StateOf<Policy>>) {
        state.emplace(InPlace{[&] { return connect_policy(policy, run_, module, optimizers); }});
      } else {
        connect_policy(policy, run_, module, optimizers);
        state.emplace();
      }
    };
    connect_into(accelerator_state_, policy());
    connect_into(strategy_state_, strategy());
    connect_into(precision_state_, precision());
  }

  void disconnect() noexcept {
    precision_state_.reset();
    strategy_state_.reset();
    accelerator_state_.reset();
  }

  [[nodiscard]] Observers observers() {
    return {accelerator_state_, policy(), strategy_state_, strategy(), precision_state_, precision()};
  }

 protected:
  [[nodiscard]] Run& run() const { return run_; }

  template <class Call>
  static constexpr bool taken_over = any_callback_v<Call, Observers>;

  /// Offers a call to the accelerator, the strategy and the precision in turn. `fallback` is its default.
  template <class Call, class Fallback, class... Args>
  auto forward(Fallback fallback, Args&&... args) {
    if constexpr (taken_over<Call>) {
      const auto layers =
          std::tie(*accelerator_state_, policy(), *strategy_state_, strategy(), *precision_state_, precision());
      return forward_through<Call>(layers, fallback, args...);
    } else {
      return fallback(args...);
    }
  }

  /// The same for calls that may come before `connect`, when there are no per-run states.
  template <class Call, class Fallback, class... Args>
  auto forward_unconnected(Fallback fallback, Args&&... args) {
    return forward_through<Call>(std::tie(policy(), strategy(), precision()), fallback, args...);
  }

 private:
  template <class Call, class Layers, class Fallback, class... Args>
  auto forward_through(const Layers& layers, Fallback& fallback, Args&... args) {
    auto enter = [this]<class Policy>(Policy& layer, auto&... all) {
      return timed<Policy>(run_, Section::accelerator, Call::label,
                           [&] { return call_longest<Call, 1 + sizeof...(Args)>(layer, run_, all...); });
    };
    return call_chain<Call>(layers, enter, fallback, args...);
  }

  Run& run_;
  BoundAccelerator<A, S, P>& bound_;
  std::optional<StateOf<A>> accelerator_state_;
  std::optional<StateOf<S>> strategy_state_;
  std::optional<StateOf<P>> precision_state_;
};

}  // namespace fulmen::detail
