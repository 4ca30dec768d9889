#pragma once

#include <concepts>
#include <optional>

namespace fulmen {

/// Decides how a step is spread over devices and processes.
template <class T>
concept Strategy = requires(const T& strategy) {
  { strategy.global_rank() } -> std::convertible_to<int>;
  { strategy.world_size() } -> std::convertible_to<int>;
};

namespace detail {

template <class S>
int local_rank_of(const S& strategy) {
  if constexpr (requires { strategy.local_rank(); }) {
    return strategy.local_rank();
  } else {
    return strategy.global_rank();
  }
}

/// The GPU that a strategy or a communicator is bound to, if any.
template <class S>
std::optional<int> device_index_of([[maybe_unused]] const S& strategy) {
  if constexpr (requires {
                  { strategy.device_index() } -> std::same_as<std::optional<int>>;
                }) {
    return strategy.device_index();
  } else {
    return std::nullopt;
  }
}

/// One that is not const would silently be passed over.
template <class S>
constexpr auto audit_local_rank() {
  static_assert(
      !requires(S& own) { own.local_rank(); } || requires(const S& own) { own.local_rank(); },
      "fulmen: the strategy's local_rank must be const. Declare `int local_rank() const`.");
  return true;
}

}  // namespace detail
}  // namespace fulmen
