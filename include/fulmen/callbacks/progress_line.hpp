#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <fulmen/base/metrics.hpp>

namespace fulmen::detail {

/// One loop's progress at one moment, and how it reads.
struct ProgressLine {
  std::string title;
  std::int64_t done = 0;
  std::optional<std::int64_t> total{};
  std::int64_t timed = 0;  ///< Those of `done` that `seconds` covers: a resumed epoch did the others earlier.
  double seconds = 0;

  static std::string clock(double seconds);

  /// At most `width` bytes, so that a terminal never wraps it. Metrics that do not fit are left out whole.
  [[nodiscard]] std::string text(const Metrics& metrics, bool with_bar, std::size_t width) const;
};

}  // namespace fulmen::detail
