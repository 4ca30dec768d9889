#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include <fulmen/protocol/declared.hpp>
#include <fulmen/protocol/misspellings.hpp>

// Checks the names that a user's class declares: misspelt hooks, and hooks in the wrong kind of class. There are
// hundreds of misspellings, so each gets as little code as possible, and one test clears a class that has none.

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define FULMEN_DETAIL_TAG(name, meant)          \
  struct name {                                 \
    static constexpr const char* label = #name; \
  };
#define FULMEN_DETAIL_MEMBER(name, meant) char name;
#define FULMEN_DETAIL_UNAMBIGUOUS(name, meant) &Joined::name;
#define FULMEN_DETAIL_REPORT(name, meant)                                                                         \
  if constexpr (!requires { &Joined::name; }) {                                                                   \
    constexpr bool is_data = requires { as_data_member(&T::name); };                                              \
    constexpr bool is_type = requires { typename T::name; };                                                      \
    constexpr auto call = [](auto& own, auto&... all) -> decltype(own.name(all...)) { return own.name(all...); }; \
    constexpr bool misspelt =                                                                                     \
        !is_data && !is_type && is_misspelt<T, role, hooks::name, hooks::meant, decltype(call)>();                \
    static_assert(!misspelt, "fulmen: " #name " is never called. Use " #meant "." FULMEN_DETAIL_OTHERWISE(name)); \
  }

namespace fulmen {
namespace hooks {
FULMEN_DETAIL_MISSPELLINGS(FULMEN_DETAIL_TAG)
}  // namespace hooks

namespace detail {

struct MisspeltNames {
  FULMEN_DETAIL_MISSPELLINGS(FULMEN_DETAIL_MEMBER)
};

template <class Member, class Owner>
  requires(!std::is_function_v<Member>)
void as_data_member(Member Owner::* member);

template <class T>
concept TextLike =
    std::is_pointer_v<T> || requires { typename T::traits_type; } || requires { typename T::string_type; };

/// Converts to anything that could be a hook's argument: never text or a path, and in first place no number.
template <bool first>
struct AnyArgument {
  template <class T>
    requires(!TextLike<T> && !(first && std::is_arithmetic_v<T>))
  operator T&() const;
};

template <std::size_t at_least, bool returns_nothing, class Call, class T, class... Args>
constexpr bool is_called_like() {
  if constexpr (sizeof...(Args) >= at_least) {
    if constexpr (std::is_invocable_v<Call, T&, Args&...>) {
      if (!returns_nothing || std::is_void_v<std::invoke_result_t<Call, T&, Args&...>>) return true;
    }
  }
  if constexpr (sizeof...(Args) < 6) {  // the most that a hook takes
    return is_called_like<at_least, returns_nothing, Call, T, Args..., AnyArgument<sizeof...(Args) == 0>>();
  } else {
    return false;
  }
}

/// A name with `on` in front is meant as a hook. Any other may be a helper or a getter, so it counts only where the
/// hook is missing and it could take the hook's place.
template <class T, unsigned own_role, class Name, class Meant, class Call>
constexpr bool is_misspelt() {
  constexpr std::string_view name = Name::label;
  constexpr bool is_missing = (own_role & Meant::roles) != 0 && !is_overridden_v<Meant, T>;
  constexpr bool has_on = name.starts_with("on") || name.starts_with("On");
  // A step is often a template, whose body a stand-in would break.
  constexpr bool is_step = Meant::label.ends_with("_step") && !is_notification(Meant::label) && !name.ends_with('s');
  if constexpr (is_freed<Name, T>() || !(has_on || is_missing)) {
    return false;
  } else if constexpr (has_on || is_step) {
    return true;
  } else {
    constexpr bool observes = (own_role & (role::callbacks | role::policies)) != 0;
    constexpr std::size_t at_least = Meant::required + (observes && Meant::required > 0 ? 2 : 0);
    return is_called_like<at_least, is_notification(Meant::label), Call, T>();
  }
}

template <class T, unsigned role, class Joined>
constexpr auto report_misspellings() {  // NOLINT(readability-function-size)
  FULMEN_DETAIL_MISSPELLINGS(FULMEN_DETAIL_REPORT)
  return true;
}

/// The return types are deduced so that the compiler reports at once.
template <class T, unsigned role>
constexpr auto audit_spelling() {
  if constexpr (std::is_class_v<T> && !std::is_final_v<T>) {
    using Joined = Probe<T, MisspeltNames>;
    if constexpr (!requires { FULMEN_DETAIL_MISSPELLINGS(FULMEN_DETAIL_UNAMBIGUOUS) })
      static_assert(report_misspellings<T, role, Joined>());
  }
  return true;
}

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

}  // namespace detail
}  // namespace fulmen
// NOLINTEND(bugprone-macro-parentheses)

#undef FULMEN_DETAIL_MEMBER
#undef FULMEN_DETAIL_REPORT
#undef FULMEN_DETAIL_TAG
#undef FULMEN_DETAIL_UNAMBIGUOUS
