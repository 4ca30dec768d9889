#pragma once

#include <tuple>
#include <utility>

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

/// The way back from what those hooks have changed.
class WindDown {
 public:
  WindDown();
  WindDown(WindDown&&) noexcept;
  WindDown& operator=(WindDown&&) noexcept;
  ~WindDown();

  [[nodiscard]] bool is_watching() const { return !before_.is_none(); }
  void watch(State before) { before_ = std::move(before); }

  /// Lets go of all that has not changed.
  void stop_watching(const State& now);

  /// The oldest values come last, and so win.
  [[nodiscard]] State::List patch(const State& now) const;

  /// The loop's state from before `on_train_end`.
  State loop;

  /// The entries that `on_save_checkpoint` added before the epoch was closed, as a patch.
  State::List added;

 private:
  State before_;
  State::List patch_;
};

}  // namespace fulmen::detail
