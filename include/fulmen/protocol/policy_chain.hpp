#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include <fulmen/base/holders.hpp>
#include <fulmen/base/type_name.hpp>
#include <fulmen/protocol/call.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/protocol/stack.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen::detail {

/// The bare name of `types[index]`, with `#1`, `#2` and so on if earlier types have that name too.
std::string numbered_name(std::span<const std::string_view> types, std::size_t index);

/// The state that a policy's `connect` returns for one run, or `Nothing`.
template <class Policy, class Model, class Optimizers>
auto connect_policy(Policy& policy, RunContext& run, Model& module, Optimizers& optimizers) {
  if constexpr (is_overridden_v<calls::connect, Policy>) {
    return result_or_nothing([&] { return call_longest<calls::connect, 1>(policy, run, module, optimizers); });
  } else {
    return Nothing{};
  }
}

/// A policy, with the state that it keeps for one run.
template <class Policy, class Model, class Optimizers>
struct ConnectedPolicy {
  using PerRun = decltype(connect_policy(std::declval<Policy&>(), std::declval<RunContext&>(), std::declval<Model&>(),
                                         std::declval<Optimizers&>()));
  static_assert(audit<PerRun, role::policies>());

  explicit ConnectedPolicy(Policy& own) : policy{own} {}

  void connect(RunContext& run, Model& module, Optimizers& optimizers) {
    if constexpr (Something<PerRun>) {
      per_run.emplace(InPlace{[&] { return connect_policy(policy, run, module, optimizers); }});
    } else {
      connect_policy(policy, run, module, optimizers);
      per_run.emplace();
    }
  }

  Policy& policy;
  std::optional<PerRun> per_run;
};

template <class Bound>
auto chain_of(Bound& bound) {
  return chain_of(bound.policy(), bound.strategy(), bound.precision());
}

/// A run's policies in the order in which they are offered a call. Each is two links: its per-run state, then itself.
template <class Parts, class Bound, class Model, class Optimizers,
          class Chain = decltype(chain_of(std::declval<Bound&>()))>
class PolicyChain;

template <class Parts, class Bound, class Model, class Optimizers, class... Policies>
class PolicyChain<Parts, Bound, Model, Optimizers, std::tuple<Policies&...>> {
  template <class Policy>
  using PerRunOf = typename ConnectedPolicy<Policy, Model, Optimizers>::PerRun;
  using Connected = std::tuple<ConnectedPolicy<Policies, Model, Optimizers>...>;
  using Links = std::make_index_sequence<2 * sizeof...(Policies)>;

  static_assert(audit_order<PerRunOf, std::tuple_element_t<1, std::tuple<Policies...>>>());

  /// A per-run state is a `std::optional`, which is empty until `connect`.
  template <std::size_t index>
  static auto& holder(Connected& connected) {
    if constexpr (index % 2 == 0) {
      return std::get<index / 2>(connected).per_run;
    } else {
      return std::get<index / 2>(connected).policy;
    }
  }

  template <std::size_t index>
  static auto& link(Connected& connected) {
    if constexpr (index % 2 == 0) {
      return *holder<index>(connected);
    } else {
      return holder<index>(connected);
    }
  }

  template <std::size_t... index>
  static auto holders(Connected& connected, std::index_sequence<index...> /*links*/) {
    return std::tuple{std::ref(holder<index>(connected))...};
  }

  template <std::size_t... index>
  static auto links(Connected& connected, std::index_sequence<index...> /*links*/) {
    return std::tie(link<index>(connected)...);
  }

 public:
  /// The links, in the form that callbacks have.
  using Observers = decltype(holders(std::declval<Connected&>(), Links{}));

  PolicyChain(Parts& parts, Bound& bound) : parts_{parts}, bound_{bound}, connected_{chain_of(bound)} {}

  void connect(Model& module, Optimizers& optimizers) {
    std::apply([&](auto&... each) { (each.connect(parts_.run, module, optimizers), ...); }, connected_);
  }

  /// Ends the per-run states, the last first.
  void disconnect() noexcept {
    [&]<std::size_t... index>(std::index_sequence<index...>) {
      (std::get<sizeof...(Policies) - 1 - index>(connected_).per_run.reset(), ...);
    }(std::index_sequence_for<Policies...>{});
  }

  [[nodiscard]] Observers observers() { return holders(connected_, Links{}); }

  /// What a checkpoint calls the link of that index.
  static std::string key_of(std::size_t index) {
    std::string key = "strategy";
    if (index / 2 == 0) key = "accelerator";
    if (index / 2 == sizeof...(Policies) - 1) key = "precision";
    return index % 2 == 0 ? key + "_run" : key;
  }

  /// The `numbered_name` of the link's policy, under which a checkpoint stores a strategy in a `Stack`.
  static std::string name_of(std::size_t index) {
    static constexpr std::array names{type_name<Policies>()...};
    return numbered_name(names, index / 2);
  }

  /// The name of the strategy that defines the ranks.
  static std::string name_of_ranks() {
    constexpr std::array defines_ranks{DefinesRanks<Policies>...};
    for (std::size_t index = 4; is_stacked(index); index += 2) {
      if (defines_ranks.at(index / 2)) return name_of(index);
    }
    return name_of(2);
  }

  /// The policies are the accelerator, the strategy, its members if it is a `Stack`, and the precision.
  static constexpr bool is_stacked(std::size_t index) { return index / 2 >= 2 && index / 2 + 1 < sizeof...(Policies); }

 protected:
  [[nodiscard]] Parts& parts() const { return parts_; }

  template <class Call>
  static constexpr bool taken_over = any_callback_v<Call, Observers>;

  /// Offers a call to each link in turn. `fallback` is its default.
  template <class Call, class Fallback, class... Args>
  auto forward(Fallback fallback, Args&&... args) {
    if constexpr (taken_over<Call>) {
      return forward_through<Call>(links(connected_, Links{}), fallback, args...);
    } else {
      return fallback(args...);
    }
  }

  /// The same for calls that may come before `connect`, when there are no per-run states.
  template <class Call, class Fallback, class... Args>
  auto forward_unconnected(Fallback fallback, Args&&... args) {
    return forward_through<Call>(chain_of(bound_), fallback, args...);
  }

 private:
  /// Whether the link is of a strategy in a `Stack`, and a later one there takes over the call too.
  template <class Call, class Link>
  static constexpr bool is_followed() {
    constexpr std::array is_own{(std::is_same_v<Link, Policies> || std::is_same_v<Link, PerRunOf<Policies>>)...};
    constexpr std::array has_call{(is_overridden_v<Call, Policies> || is_overridden_v<Call, PerRunOf<Policies>>)...};
    bool is_behind = false;
    for (std::size_t i = 2; is_stacked(2 * i); ++i) {
      if (is_behind && has_call.at(i)) return true;
      is_behind |= is_own.at(i);
    }
    return false;
  }

  template <class Call, class Layers, class Fallback, class... Args>
  auto forward_through(const Layers& layers, Fallback& fallback, Args&... args) {
    auto enter = [this]<class Policy>(Policy& layer, auto&... all) {
      if constexpr (is_followed<Call, Policy>()) {
        static_assert(Invocable<Call, Policy, decltype(parts_.run), decltype(all)...>,
                      "fulmen: a strategy in this Stack replaces a call that a later one takes over too, so that one "
                      "would be skipped. Write it last, or let it take `auto& next` and call that.");
      }
      return timed<Policy>(parts_, Section::accelerator, Call::label,
                           [&] { return call_longest<Call, 1 + sizeof...(Args)>(layer, parts_.run, all...); });
    };
    return call_chain<Call>(layers, enter, fallback, args...);
  }

  Parts& parts_;
  Bound& bound_;
  Connected connected_;
};

}  // namespace fulmen::detail
