#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include <fulmen/protocol/audit.hpp>
#include <fulmen/protocol/by_value.hpp>
#include <fulmen/protocol/declared.hpp>

// Calls one hook on one object, with as many of the arguments as it takes, or passes a call down a chain of policies.

namespace fulmen::detail {

template <class Hook, class T, class... Args>
concept Invocable = requires(T& object, Args&... args) { Hook::invoke(object, args...); };

template <class Hook, class T, class Arguments, std::size_t... I>
constexpr bool takes(std::index_sequence<I...> /*prefix*/) {
  return Invocable<Hook, T, std::tuple_element_t<I, Arguments>...>;
}

/// How many of the leading arguments the longest callable overload takes, or -1 if none takes `at_least`.
template <class Hook, class T, class Arguments, int at_least, int count = std::tuple_size_v<Arguments>>
constexpr int longest_prefix() {
  if constexpr (count < at_least) {
    return -1;
  } else if constexpr (takes<Hook, T, Arguments>(std::make_index_sequence<count>{})) {
    return count;
  } else {
    return longest_prefix<Hook, T, Arguments, at_least, count - 1>();
  }
}

template <class Hook, class T, class... Args>
inline constexpr int arity_v = longest_prefix<Hook, T, std::tuple<Args&...>, 0>();

template <class Hook, class T, class Arguments, std::size_t... I>
constexpr decltype(auto) invoke_prefix(T& object, [[maybe_unused]] const Arguments& arguments,
                                       std::index_sequence<I...> /*prefix*/) {
  return Hook::invoke(object, std::get<I>(arguments)...);
}

/// Calls the longest overload of a hook that `object` declares, or explains why it cannot.
template <class Hook, int at_least, bool observer = false, class T, class... Args>
constexpr decltype(auto) call_longest(T& object, Args&... args) {
  constexpr int count = longest_prefix<Hook, T, std::tuple<Args&...>, at_least>();
  static_assert((Hook::template require_callable<(count >= 0), observer>(), true));
  if constexpr (count >= 0) {
    constexpr std::make_index_sequence<count> prefix;
    using Result = decltype(invoke_prefix<Hook>(object, std::tie(args...), prefix));
    if constexpr (is_notification(Hook::label))
      static_assert((Hook::template require_void<std::is_void_v<Result>>(), true));
    // Any other result may be the changed copy.
    if constexpr (std::is_void_v<Result> || std::is_same_v<Result, bool>) {
      constexpr bool lost = loses_changes<Hook, T, std::tuple<Args&...>, observer>(prefix);
      static_assert((Hook::template require_reference<lost>(), true));
    }
    return invoke_prefix<Hook>(object, std::tie(args...), prefix);
  }
}

/// Braces deduce nothing and forbid narrowing: only a floating parameter takes {2.0}, and only `bool` {1} but not {2}.
template <class Hook, class T, class... Before>
inline constexpr bool takes_fraction_or_flag_after =
    Hook::template takes_in_braces<double, 2, T, Before...> ||
    (Hook::template takes_in_braces<int, 1, T, Before...> && !Hook::template takes_in_braces<int, 2, T, Before...>);

/// Whether the argument after these is an index that the hook would take as a `bool` or a floating number.
template <class Hook, class T, class Arguments, std::size_t... I>
constexpr bool converts_index(std::index_sequence<I...> /*before*/) {
  if constexpr (sizeof...(I) < std::tuple_size_v<Arguments>) {
    if constexpr (std::is_same_v<std::remove_cvref_t<std::tuple_element_t<sizeof...(I), Arguments>>, std::int64_t>) {
      if constexpr (takes_fraction_or_flag_after<Hook, T, std::tuple_element_t<I, Arguments>...>) {
        return takes<Hook, T, Arguments>(std::make_index_sequence<sizeof...(I) + 1>{});
      }
    }
  }
  return false;
}

/// Calls a hook of a module or data module.
template <class Hook, class T, class... Args>
constexpr decltype(auto) call_hook(T& object, Args&&... args) {
  if constexpr (Hook::label.ends_with("_step")) {
    constexpr bool converted = converts_index<Hook, T, std::tuple<Args&...>>(std::make_index_sequence<1>{}) ||
                               converts_index<Hook, T, std::tuple<Args&...>>(std::make_index_sequence<2>{});
    static_assert((Hook::template require_integer_indices<converted>(), true));
  }
  return call_longest<Hook, Hook::required>(object, args...);
}

/// Calls a hook of a callback or policy, which takes nothing, the run, or the run, the module and arguments.
template <class Hook, class T, class Run, class Model, class... Args>
constexpr decltype(auto) call_observer(T& object, Run& run, Model& module, Args&&... args) {
  return call_longest<Hook, 0, true>(object, run, module, args...);
}

/// The first of the layers from index `from` on that declares the call, or their number if none does.
template <class Call, class... Layers>
constexpr std::size_t next_layer(std::size_t from) {
  constexpr std::array<bool, sizeof...(Layers)> declared{is_overridden_v<Call, Layers>...};
  while (from < declared.size() && !declared.at(from)) ++from;
  return from;
}

/// Gives a call to the first layer that declares it, with a `next` that leads on to the layers behind it and at last
/// to `fallback`. `enter(layer, args..., next)` makes the call itself.
template <class Call, std::size_t from = 0, class... Layers, class Enter, class Fallback, class... Args>
auto call_chain(const std::tuple<Layers&...>& layers, Enter& enter, Fallback& fallback, Args&... args) {
  constexpr std::size_t layer = next_layer<Call, Layers...>(from);
  if constexpr (layer == sizeof...(Layers)) {
    return fallback(args...);
  } else {
    auto next = [&](auto&&... passed) {
      static_assert(sizeof...(passed) == sizeof...(Args),
                    "fulmen: give next the arguments that stand between the run and next, as in next(module, batch).");
      return call_chain<Call, layer + 1>(layers, enter, fallback, passed...);
    };
    return enter(std::get<layer>(layers), args..., next);
  }
}

}  // namespace fulmen::detail
