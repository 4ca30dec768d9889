#pragma once

#include <cstddef>
#include <tuple>
#include <utility>

#include <fulmen/hooks/detect.hpp>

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
  if constexpr (count >= 0) return invoke_prefix<Hook>(object, std::tie(args...), std::make_index_sequence<count>{});
}

/// Calls a hook of a module or data module.
template <class Hook, class T, class... Args>
constexpr decltype(auto) call_hook(T& object, Args&&... args) {
  return call_longest<Hook, Hook::required>(object, args...);
}

/// Calls a hook of a callback or policy, which takes nothing, the run, or the run, the module and arguments.
template <class Hook, class T, class Run, class Model, class... Args>
constexpr decltype(auto) call_observer(T& object, Run& run, Model& module, Args&&... args) {
  return call_longest<Hook, 0, true>(object, run, module, args...);
}

}  // namespace fulmen::detail
