#pragma once

#include <string_view>
#include <type_traits>

#include <fulmen/protocol/tags.hpp>

namespace fulmen {
namespace detail {

template <class Hook, class... Hooks>
constexpr bool is_listed(hook_list<Hooks...> /*list*/) {
  return ((std::string_view{Hook::label} == Hooks::label) || ...);
}

/// Whether `T` lists the name in `not_hooks`.
template <class Hook, class T>
constexpr bool is_freed() {
  if constexpr (requires { typename T::not_hooks; }) {
    return is_listed<Hook>(typename T::not_hooks{});
  } else {
    return false;
  }
}

template <class Hook, class T>
constexpr bool declares() {
  static_assert(!std::is_final_v<T>,
                "fulmen: hooks cannot be found in a final class. Remove `final` from the module, callback or policy.");
  if constexpr (!std::is_class_v<T> || std::is_final_v<T>) {
    return false;
  } else if constexpr (requires { typename T::not_hooks; }) {
    return Hook::template declared_by<T> && !is_freed<Hook, T>();
  } else {
    return Hook::template declared_by<T>;
  }
}

/// Whether a hook of this name only reports an event, so that its result would be ignored.
constexpr bool is_notification(std::string_view hook) {
  return (hook.starts_with("on_") && !hook.ends_with("_transfer")) || hook.ends_with("_epoch_end");
}

}  // namespace detail

/// Whether `T` or a base declares the hook, with any signature. A name in `not_hooks` does not count.
template <class Hook, class T>
inline constexpr bool is_overridden_v = detail::declares<Hook, std::remove_cvref_t<T>>();

}  // namespace fulmen
