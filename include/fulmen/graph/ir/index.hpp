#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace fulmen::detail::graph {

/// A count of elements or of bytes.
using Index = std::int64_t;

/// Stands for a missing position in a list.
inline constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }
constexpr Index round_up(Index count, Index size) { return divide_up(count, size) * size; }

}  // namespace fulmen::detail::graph
