#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/base/type_name.hpp>
#include <fulmen/protocol/audit.hpp>
#include <fulmen/protocol/policy_concepts.hpp>

namespace fulmen {
namespace detail {

/// A strategy for several processes is known by its collectives, without which a trainer could not use it.
template <class S>
concept DefinesRanks = declares_any<S>(hook_list<calls::all_gather, calls::barrier, calls::broadcast, calls::reduce>{});

template <class S>
concept IsStack = requires { typename S::StackedStrategies; };

}  // namespace detail

/// Several strategies as one, such as `Stack<Compiled, Ddp<>>`. Calls and hooks reach them in the written order. The
/// ranks are those of the one that has collectives, or else of the first.
template <class... Strategies>
class Stack {
  static_assert(sizeof...(Strategies) > 0 && (Strategy<Strategies> && ...),
                "fulmen: a Stack takes one or more strategies, as in Stack<Compiled, Ddp<>>. Name the accelerator and "
                "the precision in Trainer<Accelerator, Stack<...>, Precision>.");
  static_assert(!(detail::IsStack<Strategies> || ...),
                "fulmen: a Stack cannot hold another Stack. List all the strategies in one.");
  static_assert((int{detail::DefinesRanks<Strategies>} + ... + 0) <= 1,
                "fulmen: only one strategy in a Stack can say what the ranks are, but several of these have "
                "collectives. Keep one of them.");
  static_assert(((detail::audit<Strategies, detail::role::policies>() && detail::audit_local_rank<Strategies>()) &&
                 ...));

 public:
  /// The strategies, in a tuple.
  using StackedStrategies = std::tuple<Strategies...>;

  /// It does whatever one strategy does, and allows only what all allow.
  static constexpr Capabilities capabilities = detail::joint_capabilities<Strategies...>;
  /// Each of them must accept the accelerator and the precision, and be accepted by them.
  template <class A, class S, class P>
  static constexpr bool works_with = (compatible_v<A, Strategies, P> && ...);

  Stack() : Stack(Strategies()...) {}
  explicit Stack(Strategies... strategies) : strategies_{std::move(strategies)...} {
    detail::for_each_element(strategies_, []<class S>(const S& strategy, std::size_t index) {
      if (index == leader || strategy.world_size() == 1) return;
      detail::misconfigured(
          "[Stack] {} has {} ranks, but another of these strategies says what the ranks are. Keep one of them.",
          detail::type_name<S>(), strategy.world_size());
    });
  }

  /// The strategy of that type: `get<Compiled>().stats()`.
  template <class S>
  [[nodiscard]] S& get() {
    return std::get<S>(strategies_);
  }
  template <class S>
  [[nodiscard]] const S& get() const {
    return std::get<S>(strategies_);
  }
  /// All of them.
  [[nodiscard]] StackedStrategies& strategies() { return strategies_; }

  /// The index of this process among all.
  [[nodiscard]] int global_rank() const { return std::get<leader>(strategies_).global_rank(); }
  /// The number of processes.
  [[nodiscard]] int world_size() const { return std::get<leader>(strategies_).world_size(); }
  /// The index of this process on its machine.
  [[nodiscard]] int local_rank() const { return detail::local_rank_of(std::get<leader>(strategies_)); }
  /// The GPU that the ranks' communicator serves, if it serves only one.
  [[nodiscard]] std::optional<int> device_index() const {
    return detail::device_index_of(std::get<leader>(strategies_));
  }

 private:
  static constexpr std::size_t leader = [] {
    std::size_t index = 0;
    return ((detail::DefinesRanks<Strategies> || (++index, false)) || ...) ? index : 0;
  }();

  StackedStrategies strategies_;
};

namespace detail {

/// Everything that is offered a call, in order.
template <class A, class S, class P>
auto chain_of(A& accelerator, S& strategy, P& precision) {
  if constexpr (IsStack<S>) {
    return std::apply([&](auto&... stacked) { return std::tie(accelerator, strategy, stacked..., precision); },
                      strategy.strategies());
  } else {
    return std::tie(accelerator, strategy, precision);
  }
}

template <class Later, class Earlier>
concept RefusesToFollow = std::same_as<std::bool_constant<Later::template can_follow<Earlier>>, std::false_type>;

/// Whether each strategy accepts those before it, and what they keep for a run, which `StateOf` names.
template <template <class> class StateOf, class First, class... Rest>
constexpr bool is_in_order(std::type_identity<std::tuple<First, Rest...>> /*strategies*/) {
  if constexpr (sizeof...(Rest) == 0) {
    return true;
  } else {
    return !((RefusesToFollow<Rest, First> || RefusesToFollow<Rest, StateOf<First>>) || ...) &&
           is_in_order<StateOf>(std::type_identity<std::tuple<Rest...>>{});
  }
}

template <template <class> class StateOf, class S>
constexpr auto audit_order() {
  if constexpr (IsStack<S>) {
    static_assert(is_in_order<StateOf>(std::type_identity<typename S::StackedStrategies>{}),
                  "fulmen: a strategy in this Stack cannot follow one before it. Write Compiled, Captured or "
                  "DataParallel before any strategy that takes over training_step, and use only one of these three. "
                  "DataParallel does not stack with Ddp. For a strategy of your own, see its can_follow.");
  }
  return true;
}

}  // namespace detail
}  // namespace fulmen
