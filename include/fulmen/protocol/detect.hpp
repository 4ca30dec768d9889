#pragma once

#include <type_traits>

#include <fulmen/protocol/declared.hpp>
#include <fulmen/protocol/spelling.hpp>

namespace fulmen::detail {

template <class T, class... Hooks>
constexpr bool declares_any(hook_list<Hooks...> /*list*/) {
  return (is_overridden_v<Hooks, T> || ...);
}

template <class T, unsigned role, class... Hooks>
constexpr void require_roles(hook_list<Hooks...> /*list*/) {
  (Hooks::template require_role<is_overridden_v<Hooks, T>, role>(), ...);
}

template <class T, class... Hooks>
constexpr void require_declared(hook_list<Hooks...> /*list*/) {
  (Hooks::template require_declared<is_overridden_v<Hooks, T>>(), ...);
}

/// Fails to compile if the names that `T` declares show a mistake. Signatures are checked where a hook is called.
/// The return type is deduced so that the compiler reports these mistakes at once, before what follows from them.
template <class T, unsigned role>
constexpr auto audit() {
  static_assert((require_roles<T, role>(NearMisses{}), require_roles<T, role>(AllHooks{}), true));
  static_assert(audit_spelling<std::remove_cvref_t<T>, role>());
  if constexpr (requires { typename T::overrides; }) {
    static_assert((require_declared<T>(typename T::overrides{}), true));
  }
  static_assert(
      role != role::callbacks || declares_any<T>(AllHooks{}),
      "fulmen: this callback has no hook, so it would never run. Give it one, such as "
      "on_train_epoch_end(RunContext&), or check the spelling. Lend one from behind a pointer as std::ref(*pointer).");
  static_assert(
      !is_overridden_v<hooks::state_dict, T> || is_overridden_v<hooks::load_state_dict, T>,
      "fulmen: this class has a state_dict but no load_state_dict, so a resumed run would lose its state. Add "
      "`void load_state_dict(const State&)`. If state_dict is no hook, add `using not_hooks = "
      "fulmen::hook_list<fulmen::hooks::state_dict>;`.");
  return true;
}

}  // namespace fulmen::detail
