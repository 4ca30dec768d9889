#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>

#include <fulmen/base/traits.hpp>
#include <fulmen/protocol/declared.hpp>

namespace fulmen {

/// When a callback runs, if it declares `static constexpr CallbackOrder order`.
enum class CallbackOrder : std::uint8_t {
  ordinary,    ///< Before the module, in the order of `with`.
  monitor,     ///< The same, but after the module in `on_train_epoch_end`, where it sees all of the epoch's metrics.
  checkpoint,  ///< After everything else, so that what it saves is complete.
};

namespace detail {

/// The callback in what was given to `with`: itself, or what a `std::ref` or `std::optional` holds.
template <class Holder>
struct Held : std::type_identity<Holder> {};
template <class T>
struct Held<std::reference_wrapper<T>> : Held<std::remove_const_t<T>> {};
template <class T>
struct Held<std::optional<T>> : Held<T> {};

template <class Holder>
using CallbackIn = typename Held<std::remove_cvref_t<Holder>>::type;

/// Calls `function(callback)`, unless the holder is an empty optional.
template <class Holder, class Function>
constexpr void with_callback(Holder& holder, Function&& function) {
  if constexpr (Specializes<Holder, std::reference_wrapper>) {
    with_callback(holder.get(), function);
  } else if constexpr (Specializes<Holder, std::optional>) {
    if (holder) with_callback(*holder, function);
  } else {
    function(holder);
  }
}

template <class Callback>
constexpr CallbackOrder order_of() {
  // By its address, since GCC 12 fails outright where a member that is not static is used as a constant.
  if constexpr (requires { requires std::is_same_v<decltype(&Callback::order), const CallbackOrder*>; }) {
    return Callback::order;
  } else {
    static_assert(
        !requires(Callback& callback) { callback.order == CallbackOrder::ordinary; },
        "fulmen: a callback's order must be known at compile time. Declare it `static constexpr CallbackOrder`.");
    return CallbackOrder::ordinary;
  }
}

template <class Hook, class Holders>
inline constexpr int callbacks_with_v = 0;
template <class Hook, class... Holders>
inline constexpr int callbacks_with_v<Hook, std::tuple<Holders...>> =
    (int{is_overridden_v<Hook, CallbackIn<Holders>>} + ... + 0);

template <class Hook, class Holders>
inline constexpr bool any_callback_v = callbacks_with_v<Hook, Holders> > 0;

/// Calls `function(callback)` for each callback that declares the hook and whose order is in [first, last].
template <class Hook, CallbackOrder first = CallbackOrder::ordinary, CallbackOrder last = CallbackOrder::checkpoint,
          std::size_t index = 0, class... Holders, class Function>
constexpr void for_each_callback(std::tuple<Holders...>& holders, [[maybe_unused]] Function&& function) {
  if constexpr (any_callback_v<Hook, std::tuple<Holders...>> && index < sizeof...(Holders)) {
    using Holder = std::tuple_element_t<index, std::tuple<Holders...>>;
    constexpr CallbackOrder order = order_of<CallbackIn<Holder>>();
    if constexpr (is_overridden_v<Hook, CallbackIn<Holder>> && first <= order && order <= last)
      with_callback(std::get<index>(holders), function);
    for_each_callback<Hook, first, last, index + 1>(holders, function);
  }
}

}  // namespace detail
}  // namespace fulmen
