#pragma once

// Chooses the sizes at which an export calls a function.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include <c10/util/FunctionRef.h>

#include <fulmen/graph/ir/index.hpp>

namespace fulmen::detail::graph {

/// A size for each free dimension.
using Point = std::vector<Index>;

/// Smaller sizes show nothing general, since LibTorch has special cases for them.
inline constexpr Index least_general_size = 5;

/// A point that `accepts` takes, and that differs in dimension `d`: by little, or with `is_far` by much.
inline std::optional<Point> neighbour_of(Point point, std::size_t d, bool is_far,
                                         c10::function_ref<bool(const Point&)> accepts) {
  const Index from = std::exchange(point[d], 0);
  const Point others = point;
  std::vector<Index> steps{2, 3, 1, 4, 6, 8, 12, 16, 32, 64, from, 2 * from};
  if (is_far) steps = {32, 16, 8, 6, 5, 4, 3, 1, 64, from, 2 * from};
  for (const Index step : steps) {
    for (const Index size : {from + step, from - step}) {
      point[d] = size;
      if (size >= least_general_size && std::ranges::count(others, size) == 0 && accepts(point)) return point;
    }
  }
  return std::nullopt;
}

/// Adding one of these flips whether a size is even after no halving, one, two and so on.
inline constexpr std::array<Index, 6> parity_steps{1, 2, 4, 8, 16, 32};

/// For each dimension, whether its size is too small to stand for others, or equals an earlier dimension's.
inline std::vector<bool> too_special(const Point& point) {
  std::vector<bool> special;
  for (auto size = point.begin(); size != point.end(); ++size)
    special.push_back(*size < least_general_size || std::find(point.begin(), size, *size) != size);
  return special;
}

/// The sizes of one dimension at which guards are tested, the nearest to `from` first.
inline std::vector<Index> sizes_around(Index from) {
  std::vector<Index> sizes;
  for (Index size = 1; size < Index{1} << 31U; size += 1 + (size / 64)) sizes.push_back(size);
  std::ranges::stable_sort(sizes, {}, [&](Index size) { return std::abs(size - from); });
  return sizes;
}

}  // namespace fulmen::detail::graph
