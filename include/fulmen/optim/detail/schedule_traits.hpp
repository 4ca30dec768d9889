#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include <fulmen/base/traits.hpp>
#include <fulmen/optim/plateau.hpp>
#include <fulmen/optim/schedules.hpp>

// What `Scheduled` and the trainer ask of a schedule of any type.

namespace torch::optim {
class LRScheduler;
class ReduceLROnPlateauScheduler;
}  // namespace torch::optim

namespace fulmen::detail {

template <class T>
consteval bool is_libtorch_scheduler() {
  if constexpr (requires(T& pointer) { requires std::is_class_v<std::remove_reference_t<decltype(*pointer)>>; }) {
    return is_libtorch_scheduler<std::remove_cvref_t<decltype(*std::declval<T&>())>>();
  } else {
    using Referent = std::remove_cvref_t<std::unwrap_reference_t<T>>;
    return std::is_convertible_v<Referent*, torch::optim::LRScheduler*> ||
           std::is_convertible_v<Referent*, torch::optim::ReduceLROnPlateauScheduler*>;
  }
}

/// Whether `T` is, or points to, one of LibTorch's schedulers.
template <class T>
constexpr bool is_libtorch_scheduler_v = is_libtorch_scheduler<std::remove_cvref_t<T>>();

template <class... Schedules>
class ScheduleVariant;

/// An `AnySchedule`, which stands for one of several schedules.
template <class S>
concept ScheduleChoice = Specializes<S, ScheduleVariant>;

/// Calls `function` with the schedule, or with the one that it stands for.
template <class S>
decltype(auto) visit_schedule(S& schedule, const auto& function) {
  if constexpr (ScheduleChoice<S>) {
    return schedule.visit(function);
  } else {
    return function(schedule);
  }
}

/// A struct, so that schedules can name it as their friend.
struct ScheduleLength {
  /// The steps of a schedule that ends, and whose rates follow from its options alone.
  template <class S>
  static std::optional<std::int64_t> of([[maybe_unused]] const S& schedule) {
    if constexpr (
        !requires(S& stateful) { stateful.state_dict(); } &&
        requires { static_cast<std::int64_t>(schedule.total_steps()); }) {
      return static_cast<std::int64_t>(schedule.total_steps());
    } else if constexpr (std::same_as<S, optim::CosineAnnealingLR> || std::same_as<S, optim::LinearLR>) {
      return schedule.length();
    } else {
      return std::nullopt;
    }
  }
};

}  // namespace fulmen::detail
