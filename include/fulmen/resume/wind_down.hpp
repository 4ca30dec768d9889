#pragma once

#include <tuple>

#include <fulmen/protocol/callbacks.hpp>
#include <fulmen/tensor/state.hpp>

// When a fit stops, hooks run that an unbroken fit would not run there: those that close the epoch, and `on_train_end`.
// Checkpoints hold the model as these leave it, and beside it whatever a resumed run needs to undo their work.

namespace fulmen::detail {

template <class Party, class... Hooks>
inline constexpr bool may_leave_trace =
    (is_overridden_v<Hooks, Party> || ...) && !requires { requires Party::leaves_no_trace; };

template <class Callbacks>
struct AmongCallbacks;

template <class... Holders>
struct AmongCallbacks<std::tuple<Holders...>> {
  static constexpr bool one_writes_checkpoints =
      ((order_of<CallbackIn<Holders>>() == CallbackOrder::checkpoint) || ...);

  template <class... Hooks>
  static constexpr bool one_may_leave_trace = ((order_of<CallbackIn<Holders>>() != CallbackOrder::checkpoint &&
                                                may_leave_trace<CallbackIn<Holders>, Hooks...>) ||
                                               ...);

  /// A callback that saves after an exception needs the run as it was before the batch that failed.
  static constexpr bool one_saves_on_exception = ((order_of<CallbackIn<Holders>>() == CallbackOrder::checkpoint &&
                                                   is_overridden_v<hooks::on_exception, CallbackIn<Holders>>) ||
                                                  ...);
};

template <class Parts, class... Hooks>
inline constexpr bool anyone_may_leave_trace =
    may_leave_trace<typename Parts::ModuleType, Hooks...> ||
    AmongCallbacks<typename Parts::Callbacks>::template one_may_leave_trace<Hooks...>;

/// What a resume needs to undo the work of these hooks.
struct WindDown {
  State before;       ///< A copy of the run's states, while the hooks run.
  State::List undo;   ///< A patch that takes back what they have changed.
  State::List added;  ///< A patch of the entries that `on_save_checkpoint` added before the epoch was closed.
  State loop;         ///< The loop's state from before `on_train_end`.
};

}  // namespace fulmen::detail
