#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include <fulmen/protocol/table.hpp>
#include <fulmen/run/log_site.hpp>

// Turns each row of the table into a type. Macros, because a member's name can be neither a template argument nor
// part of a static_assert's message in any other way.

namespace fulmen {

/// A list of hooks, for `using overrides = ...` and `using not_hooks = ...`.
template <class... Hooks>
struct hook_list {};

namespace detail {

namespace role {
inline constexpr unsigned modules = 1U, callbacks = 2U, data_modules = 4U, policies = 8U;
inline constexpr unsigned steppers = modules | policies;
inline constexpr unsigned providers = modules | data_modules;
inline constexpr unsigned observers = modules | callbacks | policies;
inline constexpr unsigned everyone = observers | data_modules;
}  // namespace role

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define FULMEN_DETAIL_MEMBER(name, ...) char name;
struct HookNames {
  FULMEN_DETAIL_HOOKS(FULMEN_DETAIL_MEMBER)
  FULMEN_DETAIL_NEAR_MISSES(FULMEN_DETAIL_MEMBER)
};
struct CallNames {
  FULMEN_DETAIL_CALLS(FULMEN_DETAIL_MEMBER)
};

// A name that T declares is ambiguous here, whatever its kind, signature or access.
template <class T, class Names>
struct Probe : T, Names {};

}  // namespace detail

#define FULMEN_DETAIL_NAME(name, Names)                                                                          \
  static constexpr std::string_view label = #name;                                                               \
  template <class T>                                                                                             \
  static constexpr bool declared_by = !requires { &::fulmen::detail::Probe<T, ::fulmen::detail::Names>::name; }; \
  template <bool declared>                                                                                       \
  static constexpr void require_declared() {                                                                     \
    static_assert(declared, "fulmen: " #name " is listed in `overrides` but not declared. Check its spelling."); \
  }

#define FULMEN_DETAIL_INVOKE(name, arguments)                                                                         \
  template <class T, class... Args>                                                                                   \
  static constexpr auto invoke(T& object, Args&&... args) -> decltype(object.name(std::forward<Args>(args)...)) {     \
    return object.name(std::forward<Args>(args)...);                                                                  \
  }                                                                                                                   \
  static constexpr const char* parameters = arguments;                                                                \
  template <class T, class... Before>                                                                                 \
  struct Following {                                                                                                  \
    template <class Arg, class... After>                                                                              \
    static constexpr bool takes = requires {                                                                          \
      std::declval<T&>().name(std::declval<Before>()..., std::declval<Arg>(), std::declval<After>()...);              \
    };                                                                                                                \
    template <class Arg, class... After>                                                                              \
    static constexpr bool takes_without_deducing = requires {                                                         \
      std::declval<T&>().name(std::declval<Before>()..., {std::declval<Arg>()}, std::declval<After>()...);            \
    };                                                                                                                \
  };                                                                                                                  \
  template <bool copies>                                                                                              \
  static constexpr void require_reference() {                                                                         \
    static_assert(!copies, "fulmen: " #name                                                                           \
                           " takes its checkpoint, batch, optimizer or module by value, so what it changes there is " \
                           "lost. Take it by reference, as State& or auto&, or by const reference to only read it."); \
  }

#define FULMEN_DETAIL_OTHERWISE(name) \
  " If it is no hook, add `using not_hooks = fulmen::hook_list<fulmen::hooks::" #name ">;`."

#define FULMEN_DETAIL_REQUIRED_0 "and no more."
#define FULMEN_DETAIL_REQUIRED_1 "or at least the first, by value or by reference but not as &&."
#define FULMEN_DETAIL_REQUIRED_2 "or at least the first two, by value or by reference but not as &&."

#define FULMEN_DETAIL_HOOK(name, who, log_rule, required_count, arguments)                                           \
  struct name {                                                                                                      \
    FULMEN_DETAIL_NAME(name, HookNames)                                                                              \
    FULMEN_DETAIL_INVOKE(name, arguments)                                                                            \
    static constexpr unsigned roles = ::fulmen::detail::role::who;                                                   \
    static constexpr std::size_t required = required_count;                                                          \
    static constexpr ::fulmen::detail::LogSite site{#name, ::fulmen::detail::LogRule::log_rule};                     \
    template <bool callable, bool observer>                                                                          \
    static constexpr void require_callable() {                                                                       \
      constexpr bool takes_batch = std::string_view{arguments}.starts_with("batch");                                 \
      static_assert(callable || observer || takes_batch,                                                             \
                    "fulmen: " #name " cannot be called. Make it public and let it take (" arguments                 \
                    "), " FULMEN_DETAIL_REQUIRED_##required_count FULMEN_DETAIL_OTHERWISE(name));                    \
      static_assert(callable || observer || !takes_batch,                                                            \
                    "fulmen: " #name " cannot be called. Make it public and let it take (" arguments                 \
                    "), " FULMEN_DETAIL_REQUIRED_##required_count                                                    \
                    " A batch has the type that the data yields; "                                                   \
                    "pass several loaders as std::tie(a, b)." FULMEN_DETAIL_OTHERWISE(name));                        \
      static_assert(callable || !observer,                                                                           \
                    "fulmen: " #name                                                                                 \
                    " cannot be called. Make it public and let it take nothing, (RunContext&), "                     \
                    "or (RunContext&, auto& module) and then (" arguments ")." FULMEN_DETAIL_OTHERWISE(name));       \
    }                                                                                                                \
    template <bool is_void>                                                                                          \
    static constexpr void require_void() {                                                                           \
      static_assert(is_void, "fulmen: nothing takes what " #name                                                     \
                             " returns. Return void. To stop, call the run's request_stop(); to record a "           \
                             "value, log it; to change an argument, take it by reference.");                         \
    }                                                                                                                \
    template <class Number, int value, class T, class... Args>                                                       \
    static constexpr bool takes_in_braces = requires(T& own, Args&... args) { own.name(args..., {Number{value}}); }; \
    template <bool converted>                                                                                        \
    static constexpr void require_integer_indices() {                                                                \
      static_assert(!converted, "fulmen: " #name " is called with (" arguments                                       \
                                "), so an index would land in its bool or floating parameter. Make that a "          \
                                "member, or a std::int64_t if it is the index.");                                    \
    }                                                                                                                \
    template <bool declared, unsigned role>                                                                          \
    static constexpr void require_role() {                                                                           \
      static_assert(!declared || (role & roles) != 0,                                                                \
                    "fulmen: " #name                                                                                 \
                    " is never called on this kind of class. Move it to the module, or to a "                        \
                    "callback if it is in the module." FULMEN_DETAIL_OTHERWISE(name));                               \
    }                                                                                                                \
  };

#define FULMEN_DETAIL_CALL(name, arguments)                                                          \
  struct name {                                                                                      \
    FULMEN_DETAIL_NAME(name, CallNames)                                                              \
    FULMEN_DETAIL_INVOKE(name, arguments)                                                            \
    template <bool callable, bool>                                                                   \
    static constexpr void require_callable() {                                                       \
      static_assert(callable, "fulmen: the policy's " #name                                          \
                              " cannot be called. Make it public and let it take (" arguments ")."); \
    }                                                                                                \
  };

#define FULMEN_DETAIL_MISS(name, meant)                                                                            \
  struct name {                                                                                                    \
    FULMEN_DETAIL_NAME(name, HookNames)                                                                            \
    template <bool declared, unsigned>                                                                             \
    static constexpr void require_role() {                                                                         \
      static_assert(!declared, "fulmen: " #name " is never called. Use " meant "." FULMEN_DETAIL_OTHERWISE(name)); \
    }                                                                                                              \
  };

/// A type for each hook, for `is_overridden_v`, `overrides` and `not_hooks`.
namespace hooks {
FULMEN_DETAIL_HOOKS(FULMEN_DETAIL_HOOK)
FULMEN_DETAIL_NEAR_MISSES(FULMEN_DETAIL_MISS)
}  // namespace hooks

/// A type for each call that a policy may take over. They are used like those in `hooks`.
namespace calls {
FULMEN_DETAIL_CALLS(FULMEN_DETAIL_CALL)
}  // namespace calls

namespace detail {

template <class, class... Hooks>
using ListAfterFirst = hook_list<Hooks...>;

#define FULMEN_DETAIL_LISTED(name, ...) , hooks::name
using AllHooks = ListAfterFirst<void FULMEN_DETAIL_HOOKS(FULMEN_DETAIL_LISTED)>;
using NearMisses = ListAfterFirst<void FULMEN_DETAIL_NEAR_MISSES(FULMEN_DETAIL_LISTED)>;
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace detail
}  // namespace fulmen

#undef FULMEN_DETAIL_CALL
#undef FULMEN_DETAIL_HOOK
#undef FULMEN_DETAIL_INVOKE
#undef FULMEN_DETAIL_LISTED
#undef FULMEN_DETAIL_MEMBER
#undef FULMEN_DETAIL_MISS
#undef FULMEN_DETAIL_NAME
#undef FULMEN_DETAIL_REQUIRED_0
#undef FULMEN_DETAIL_REQUIRED_1
#undef FULMEN_DETAIL_REQUIRED_2
