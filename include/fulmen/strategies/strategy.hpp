#pragma once

#include <concepts>

namespace fulmen {

/// Decides how a step is spread over devices and processes.
template <class T>
concept Strategy = requires(const T& strategy) {
  { strategy.global_rank() } -> std::convertible_to<int>;
  { strategy.world_size() } -> std::convertible_to<int>;
};

}  // namespace fulmen
