#pragma once

#include <chrono>
#include <exception>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fulmen/base/holders.hpp>
#include <fulmen/base/type_name.hpp>
#include <fulmen/protocol/call.hpp>
#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/run/span.hpp>

// Calls hooks on a run's parties: its module, data module, callbacks and policies. A hook that no party declares
// compiles to nothing. `parts` needs the members `run`, `state`, `module`, `data`, `callbacks` and `policies`.

namespace fulmen::detail {

template <class Hook, class Parts>
inline constexpr bool module_has_v = is_overridden_v<Hook, decltype(Parts::module)>;
template <class Hook, class Parts>
inline constexpr bool data_has_v = is_overridden_v<Hook, decltype(Parts::data)>;
template <class Hook, class Parts>
inline constexpr bool callbacks_have_v = any_callback_v<Hook, std::remove_cvref_t<decltype(Parts::callbacks)>>;
template <class Hook, class Parts>
inline constexpr bool policies_have_v = any_callback_v<Hook, typename decltype(Parts::policies)::Observers>;
template <class Hook, class Parts>
inline constexpr bool anyone_has_v = module_has_v<Hook, Parts> || data_has_v<Hook, Parts> ||
                                     callbacks_have_v<Hook, Parts> || policies_have_v<Hook, Parts>;

/// Runs `function`, and tells the callbacks that have `on_span` how long it took, unless its result cannot move.
template <class Owner = void, class Parts, class Function>
decltype(auto) timed([[maybe_unused]] Parts& parts, [[maybe_unused]] Section section,
                     [[maybe_unused]] std::string_view name, Function&& function) {
  using Result = decltype(function());
  if constexpr (callbacks_have_v<hooks::on_span, Parts> &&
                (std::is_void_v<Result> || std::is_move_constructible_v<Result>)) {
    constexpr std::string_view owner = std::is_void_v<Owner> ? "" : type_name<Owner>();
    Span span{section, owner, name, std::chrono::steady_clock::now(), {}, {}};
    Span* const outer = open_span;
    const ScopedValue opened{open_span, &span};
    // Not in a destructor: if one throws, Clang never destroys the result, which may be a guard.
    const auto close = [&] {
      open_span = outer;
      if (spans_muted) return;
      span.end = std::chrono::steady_clock::now();
      if (outer != nullptr) outer->nested += span.end - span.start;
      for_each_callback<hooks::on_span>(parts.callbacks, [&](auto& callback) {
        call_observer<hooks::on_span>(callback, parts.run, parts.module, std::as_const(span));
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
template <class Hook, class Owner, class Parts, class Function>
decltype(auto) as_hook(Parts& parts, Section section, Function&& function) {
  const auto site = parts.state.logbook.in_hook(Hook::site);
  return timed<std::remove_cvref_t<Owner>>(parts, section, Hook::label, function);
}

/// Calls a hook that the module or data module `owner` declares.
template <class Hook, class Parts, class Owner, class... Args>
decltype(auto) call_on(Parts& parts, Owner& owner, Args&&... args) {
  return as_hook<Hook, Owner>(parts, Section::module,
                              [&]() -> decltype(auto) { return call_hook<Hook>(owner, args...); });
}

/// Calls a hook that a callback or policy declares.
template <class Hook, class Parts, class Observer, class... Args>
decltype(auto) call_on_observer(Parts& parts, Section section, Observer& observer, Args&... args) {
  return as_hook<Hook, Observer>(parts, section,
                                 [&] { return call_observer<Hook>(observer, parts.run, parts.module, args...); });
}

/// The party that gives data and moves batches: the data module if it declares the hook, else the module.
template <class Hook, class Parts>
auto& provider_of(Parts& parts) {
  if constexpr (data_has_v<Hook, Parts>) {
    return parts.data;
  } else {
    return parts.module;
  }
}

template <class Hook, CallbackOrder first, CallbackOrder last = first, class Parts, class... Args>
void notify_callbacks(Parts& parts, Args&&... args) {
  const auto site = parts.state.logbook.in_hook(Hook::site);  // set once, and not again for each callback
  for_each_callback<Hook, first, last>(parts.callbacks, [&]<class Callback>(Callback& callback) {
    timed<std::remove_const_t<Callback>>(parts, Section::callback, Hook::label,
                                         [&] { call_observer<Hook>(callback, parts.run, parts.module, args...); });
  });
}

/// The policies hear of a hook whether or not the module does.
template <class Hook, class Parts, class... Args>
void notify_module_and_policies([[maybe_unused]] Parts& parts, [[maybe_unused]] Args&&... args) {
  if constexpr (module_has_v<Hook, Parts>) call_on<Hook>(parts, parts.module, args...);
  if constexpr (policies_have_v<Hook, Parts>) {
    auto policies = parts.policies.observers();
    for_each_callback<Hook>(
        policies, [&](auto& policy) { call_on_observer<Hook>(parts, Section::accelerator, policy, args...); });
  }
}

/// Tells everyone but the callbacks that write checkpoints.
template <class Hook, class Parts, class... Args>
void notify_before_checkpoints([[maybe_unused]] Parts& parts, [[maybe_unused]] Args&&... args) {
  if constexpr (anyone_has_v<Hook, Parts>) {
    if constexpr (data_has_v<Hook, Parts>) call_on<Hook>(parts, parts.data, args...);
    notify_callbacks<Hook, CallbackOrder::ordinary, CallbackOrder::monitor>(parts, args...);
    notify_module_and_policies<Hook>(parts, args...);
  }
}

/// Tells the data module, the callbacks, the module, the policies, and last the callbacks that write checkpoints.
template <class Hook, class Parts, class... Args>
void notify([[maybe_unused]] Parts& parts, [[maybe_unused]] Args&&... args) {
  if constexpr (anyone_has_v<Hook, Parts>) {
    notify_before_checkpoints<Hook>(parts, args...);
    notify_callbacks<Hook, CallbackOrder::checkpoint>(parts, args...);
  }
}

/// Tells every party, even if some throw, and returns the first exception.
template <class Hook, class Parts, class... Args>
std::exception_ptr notify_regardless(Parts& parts, [[maybe_unused]] const Args&... args) noexcept {
  std::exception_ptr first;
  [[maybe_unused]] const auto attempt = [&](auto&& call) {
    try {
      call();
    } catch (...) {
      if (!first) first = std::current_exception();
    }
  };
  const auto in = [&](Section section) {
    return
        [&, section](auto& observer) { attempt([&] { call_on_observer<Hook>(parts, section, observer, args...); }); };
  };
  auto policies = parts.policies.observers();
  if constexpr (data_has_v<Hook, Parts>) attempt([&] { call_on<Hook>(parts, parts.data, args...); });
  for_each_callback<Hook>(parts.callbacks, in(Section::callback));
  if constexpr (module_has_v<Hook, Parts>) attempt([&] { call_on<Hook>(parts, parts.module, args...); });
  for_each_callback<Hook>(policies, in(Section::accelerator));
  return first;
}

}  // namespace fulmen::detail
