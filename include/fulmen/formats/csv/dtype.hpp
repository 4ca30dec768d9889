#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>

#include <fulmen/formats/csv/column.hpp>

namespace fulmen::detail {

/// From here on, a double may already differ from the whole number that was written.
inline constexpr double first_inexact_whole = 0x1p53;

/// Whether a number such as 2.1e11 has no more digits than float32 keeps.
inline bool has_seven_digits(double whole) {
  return std::fmod(whole, std::pow(10.0, std::floor(std::log10(std::abs(whole))) - 6)) == 0;
}

/// The first value that a dtype has changed by more than a measurement's rounding. `kept` is what the dtype holds.
inline std::optional<std::size_t> first_changed(const CsvColumn& column, std::span<const double> kept,
                                                bool is_floating) {
  const std::span values{column.values()};
  const double least_step = std::ranges::is_sorted(values) ? 0.0009 : 1;  // a clock may count milliseconds
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = values[i];
    const bool is_huge = std::abs(value) >= first_inexact_whole;
    if (!is_floating) {
      if (kept[i] != value || is_huge) return i;
      continue;
    }
    if (std::isinf(kept[i]) != std::isinf(value) || (kept[i] == 0) != (value == 0)) return i;
    if (is_huge && column.has_exponents()) continue;
    if (kept[i] != value && value == std::trunc(value) && !(column.has_exponents() && has_seven_digits(value)))
      return i;
    // Timestamps with fractions become equal.
    if (i > 0 && kept[i] == kept[i - 1] && std::abs(value - values[i - 1]) >= least_step) return i;
  }
  return std::nullopt;
}

}  // namespace fulmen::detail
