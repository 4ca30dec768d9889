#pragma once

#include <chrono>
#include <exception>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fulmen/core/context.hpp>
#include <fulmen/core/holders.hpp>
#include <fulmen/core/span.hpp>
#include <fulmen/core/traits.hpp>
#include <fulmen/core/type_name.hpp>
#include <fulmen/hooks/call.hpp>
#include <fulmen/hooks/callbacks.hpp>

// Calls hooks on the parties of a run. Whatever no party declares compiles to nothing.

namespace fulmen::detail {

template <class Run>
using PartsOf = std::remove_reference_t<decltype(Inside::parts(std::declval<Run&>()))>;

template <class Hook, class Run>
inline constexpr bool module_has_v = is_overridden_v<Hook, decltype(PartsOf<Run>::module)>;

template <class Hook, class Run>
inline constexpr bool data_has_v = is_overridden_v<Hook, decltype(PartsOf<Run>::data)>;

template <class Hook, class Run>
inline constexpr bool callbacks_have_v = any_callback_v<Hook, std::remove_cvref_t<decltype(PartsOf<Run>::callbacks)>>;

template <class Hook, class Run>
inline constexpr bool policies_have_v = any_callback_v<Hook, typename decltype(PartsOf<Run>::accelerator)::Observers>;

template <class Hook, class Run>
inline constexpr bool anyone_has_v =
    module_has_v<Hook, Run> || data_has_v<Hook, Run> || callbacks_have_v<Hook, Run> || policies_have_v<Hook, Run>;

inline thread_local Span* open_span = nullptr;

/// Set on a strategy's own threads, which must not call callbacks.
inline thread_local bool on_helper_thread = false;

/// Runs `function`, and tells the callbacks that have `on_span` how long it took, unless its result cannot move.
template <class Owner = void, class Run, class Function>
decltype(auto) timed([[maybe_unused]] Run& run, [[maybe_unused]] Section section,
                     [[maybe_unused]] std::string_view name, Function&& function) {
  using Result = decltype(function());
  if constexpr (callbacks_have_v<hooks::on_span, Run> &&
                (std::is_void_v<Result> || std::is_move_constructible_v<Result>)) {
    constexpr std::string_view owner = std::is_void_v<Owner> ? "" : type_name<Owner>();
    Span span{section, owner, name, std::chrono::steady_clock::now(), {}, {}};
    Span* const outer = open_span;
    const ScopedValue opened{open_span, &span};
    // Not in a destructor: if one throws, Clang never destroys the result, which may be a guard.
    const auto close = [&] {
      open_span = outer;
      if (on_helper_thread) return;
      span.end = std::chrono::steady_clock::now();
      if (outer != nullptr) outer->nested += span.end - span.start;
      for_each_callback<hooks::on_span>(Inside::parts(run).callbacks, [&](auto& callback) {
        call_observer<hooks::on_span>(callback, run, run.module(), std::as_const(span));
      });
    };
    if constexpr (std::is_void_v<Result>) {
      function();
      close();
    } else {
      Result result = function();
      close();
      return static_cast<Result>(std::forward<Result>(result));
    }
  } else {
    return function();
  }
}

/// Runs `function` as a hook of `Owner`: under the hook's logging rule, and timed.
template <class Hook, class Owner, class Run, class Function>
decltype(auto) as_hook(Run& run, Section section, Function&& function) {
  const ScopedValue site{state_of(run).logbook.site, &Hook::site};
  return timed<std::remove_cvref_t<Owner>>(run, section, Hook::label, function);
}

/// Calls a hook that the module or data module `owner` declares.
template <class Hook, class Run, class Owner, class... Args>
decltype(auto) call_on(Run& run, Owner& owner, Args&&... args) {
  return as_hook<Hook, Owner>(run, Section::module,
                              [&]() -> decltype(auto) { return call_hook<Hook>(owner, args...); });
}

/// Calls a hook that a callback or policy declares.
template <class Hook, class Run, class Observer, class... Args>
decltype(auto) call_on_observer(Run& run, Section section, Observer& observer, Args&... args) {
  return as_hook<Hook, Observer>(run, section,
                                 [&] { return call_observer<Hook>(observer, run, run.module(), args...); });
}

/// Whoever gives data and moves batches: the data module if it declares the hook, else the module.
template <class Hook, class Run>
auto& provider_of(Run& run) {
  if constexpr (data_has_v<Hook, Run>) {
    return Inside::parts(run).data;
  } else {
    return run.module();
  }
}

template <class Hook, CallbackOrder first, CallbackOrder last = first, class Run, class... Args>
void notify_callbacks(Run& run, Args&&... args) {
  const ScopedValue site{state_of(run).logbook.site, &Hook::site};  // once for all, so that each costs only itself
  for_each_callback<Hook, first, last>(Inside::parts(run).callbacks, [&]<class Callback>(Callback& callback) {
    timed<std::remove_const_t<Callback>>(run, Section::callback, Hook::label,
                                         [&] { call_observer<Hook>(callback, run, run.module(), args...); });
  });
}

/// The policies hear of a hook whether or not the module does.
template <class Hook, class Run, class... Args>
void notify_module_and_policies([[maybe_unused]] Run& run, [[maybe_unused]] Args&&... args) {
  if constexpr (module_has_v<Hook, Run>) call_on<Hook>(run, run.module(), args...);
  if constexpr (policies_have_v<Hook, Run>) {
    auto policies = Inside::parts(run).accelerator.observers();
    for_each_callback<Hook>(policies,
                            [&](auto& policy) { call_on_observer<Hook>(run, Section::accelerator, policy, args...); });
  }
}

/// Tells everyone but the callbacks that write checkpoints.
template <class Hook, class Run, class... Args>
void notify_before_checkpoints([[maybe_unused]] Run& run, [[maybe_unused]] Args&&... args) {
  if constexpr (anyone_has_v<Hook, Run>) {
    if constexpr (data_has_v<Hook, Run>) call_on<Hook>(run, Inside::parts(run).data, args...);
    notify_callbacks<Hook, CallbackOrder::ordinary, CallbackOrder::monitor>(run, args...);
    notify_module_and_policies<Hook>(run, args...);
  }
}

/// Tells the data module, the callbacks, the module, the policies, and last the callbacks that write checkpoints.
template <class Hook, class Run, class... Args>
void notify([[maybe_unused]] Run& run, [[maybe_unused]] Args&&... args) {
  if constexpr (anyone_has_v<Hook, Run>) {
    notify_before_checkpoints<Hook>(run, args...);
    notify_callbacks<Hook, CallbackOrder::checkpoint>(run, args...);
  }
}

/// Tells every party, even if some throw, and returns the first exception.
template <class Hook, class Run, class... Args>
std::exception_ptr notify_regardless(Run& run, [[maybe_unused]] const Args&... args) noexcept {
  std::exception_ptr first;
  [[maybe_unused]] const auto attempt = [&](auto&& call) {
    try {
      call();
    } catch (...) {
      if (!first) first = std::current_exception();
    }
  };
  const auto in = [&](Section section) {
    return [&, section](auto& observer) { attempt([&] { call_on_observer<Hook>(run, section, observer, args...); }); };
  };
  auto& parts = Inside::parts(run);
  auto policies = parts.accelerator.observers();
  if constexpr (data_has_v<Hook, Run>) attempt([&] { call_on<Hook>(run, parts.data, args...); });
  for_each_callback<Hook>(parts.callbacks, in(Section::callback));
  if constexpr (module_has_v<Hook, Run>) attempt([&] { call_on<Hook>(run, run.module(), args...); });
  for_each_callback<Hook>(policies, in(Section::accelerator));
  return first;
}

}  // namespace fulmen::detail
