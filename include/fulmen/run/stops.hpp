#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include <fulmen/base/text.hpp>
#include <fulmen/run/position.hpp>
#include <fulmen/run/setup.hpp>

namespace fulmen {

/// Why training ended. If several reasons hold, it is the first in this list.
enum class StopReason : std::uint8_t {
  none,            ///< It has not.
  early_stopping,  ///< `EarlyStopping` asked.
  requested,       ///< Your code called `request_stop()`.
  max_steps,       ///< `global_step` reached that option.
  max_epochs,      ///< The finished epochs reached that option.
  max_time,        ///< The training time reached that option.
  signal,          ///< The process was told to end. It does not wait for `min_epochs` or `min_steps`.
  stop_token,      ///< The run's token was set. It does not wait either.
  data_exhausted,  ///< A source that can be read only once had nothing for a further epoch.
  non_finite,      ///< Gradients were not finite, and `on_non_finite` says to stop.
};

/// The name of a `StopReason`, which also lets fmt print it.
constexpr std::string_view format_as(StopReason reason) {
  constexpr std::array<std::string_view, 10> names{"none",           "early_stopping", "requested", "max_steps",
                                                   "max_epochs",     "max_time",       "signal",    "stop_token",
                                                   "data_exhausted", "non_finite"};
  return names.at(static_cast<std::size_t>(reason));
}

/// A set of reasons to stop. Ranks agree by taking the union of their bits.
struct StopRequests {
  std::uint32_t bits = 0;  ///< One for each `StopReason`.

  /// Adds a reason, or takes it out.
  constexpr void set(StopReason reason, bool on = true) { bits = on ? bits | bit(reason) : bits & ~bit(reason); }
  /// Whether the reason is among them.
  [[nodiscard]] constexpr bool contains(StopReason reason) const { return (bits & bit(reason)) != 0; }

 private:
  static constexpr std::uint32_t bit(StopReason reason) { return 1U << static_cast<unsigned>(reason); }
};

}  // namespace fulmen

template <>
struct fmt::formatter<fulmen::StopReason> : fulmen::detail::TextFormatter {};

namespace fulmen::detail {

/// Decides when training ends, from the limits, the clock and the requests of all ranks.
class Stops {
 public:
  Stops(const RunSetup& setup, const Position& position) : setup_{setup}, position_{position} {}

  void request(StopReason reason) { requested_.set(reason, reason != StopReason::none); }
  void withdraw(StopReason reason) { requested_.set(reason, false); }
  [[nodiscard]] bool is_requested(StopReason reason) const { return requested_.contains(reason); }

  /// This rank's requests, with those of its token and its clock. They take effect once the ranks `agree` on them.
  [[nodiscard]] StopRequests own() const {
    StopRequests stops = requested_;
    if (setup_.run_options.stop_token.stop_requested()) stops.set(StopReason::stop_token);
    if (setup_.options.max_time && seconds() >= setup_.options.max_time->count()) stops.set(StopReason::max_time);
    return stops;
  }

  void agree(StopRequests of_all_ranks) { agreed_ = of_all_ranks; }
  [[nodiscard]] StopRequests agreed() const { return agreed_; }

  /// Whether there is no time left for a validation.
  [[nodiscard]] bool is_urgent() const {
    return agreed_.contains(StopReason::signal) || agreed_.contains(StopReason::stop_token);
  }

  /// The requests that need no longer wait for `min_epochs` and `min_steps`.
  [[nodiscard]] StopRequests granted() const {
    const TrainerOptions& options = setup_.options;
    StopRequests stops = agreed_;
    if (stops.bits == 0 || (position_.epoch() >= options.min_epochs && position_.global_step() >= options.min_steps)) {
      return stops;
    }
    for (const auto waiting : {StopReason::early_stopping, StopReason::requested, StopReason::max_time}) {
      stops.set(waiting, false);
    }
    return stops;
  }

  [[nodiscard, gnu::always_inline]] StopReason reason() const {
    const TrainerOptions& options = setup_.options;
    StopRequests stops = granted();
    if (options.max_steps && position_.global_step() >= *options.max_steps) stops.set(StopReason::max_steps);
    const bool interrupted = at_stop_ && stops.bits != 0;  // a last epoch that was cut short is counted, but not done
    if (options.max_epochs && position_.epoch() >= *options.max_epochs && !interrupted)
      stops.set(StopReason::max_epochs);
    return stops.bits == 0 ? StopReason::none : static_cast<StopReason>(std::countr_zero(stops.bits));
  }

  /// This rank's loop state from the moment that an epoch was cut short. Checkpoints store it in place of the present
  /// one, so that the hooks that wind the epoch down leave no trace in a resumed run.
  [[nodiscard]] const std::optional<State>& state_at_stop() const { return at_stop_; }
  void cut_epoch_short(State loop_state) { at_stop_ = std::move(loop_state); }
  void start_epoch() { at_stop_.reset(); }

  /// The time that training has taken, before a resume too.
  [[nodiscard]] double seconds() const {
    return earlier_seconds_ + std::chrono::duration<double>{Clock::now() - started_}.count();
  }

  void resume_clock(double seconds) {
    earlier_seconds_ = seconds;
    started_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  const RunSetup& setup_;
  const Position& position_;
  StopRequests requested_;
  StopRequests agreed_;
  std::optional<State> at_stop_;
  double earlier_seconds_ = 0;
  Clock::time_point started_ = Clock::now();
};

}  // namespace fulmen::detail
