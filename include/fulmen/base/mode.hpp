#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include <fulmen/base/text.hpp>

namespace fulmen {

/// Whether a monitored metric is better when lower or when higher.
enum class Mode : std::uint8_t { min, max };

/// The name of a `Mode`, which also lets fmt print it.
constexpr std::string_view format_as(Mode mode) { return mode == Mode::min ? "min" : "max"; }

namespace detail {

/// NaN beats nothing, and nothing beats it.
constexpr bool beats(Mode mode, double value, double other) {
  return mode == Mode::min ? value < other : value > other;
}

constexpr double worst_value(Mode mode) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return mode == Mode::min ? infinity : -infinity;
}

}  // namespace detail

}  // namespace fulmen

template <>
struct fmt::formatter<fulmen::Mode> : fulmen::detail::TextFormatter {};
