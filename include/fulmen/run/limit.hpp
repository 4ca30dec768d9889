#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>

#include <fmt/format.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/text.hpp>

namespace fulmen {

/// A count of batches (`100`), or a fraction of the data (`0.25`). The type of the number tells which.
class Limit {
 public:
  constexpr Limit(std::integral auto count) noexcept : count_{static_cast<std::int64_t>(count)} {}
  constexpr Limit(Count count) noexcept : count_{count} {}
  constexpr Limit(std::floating_point auto fraction) noexcept : fraction_{static_cast<double>(fraction)} {}

  /// The count, if it is one.
  [[nodiscard]] constexpr std::optional<std::int64_t> count() const noexcept { return count_; }
  /// The fraction, or 1 for a count.
  [[nodiscard]] constexpr double fraction() const noexcept { return fraction_; }
  /// Whether it is the fraction 1.0.
  [[nodiscard]] constexpr bool is_all() const noexcept { return !count_ && fraction_ == 1.0; }
  /// Whether it is 0 or 0.0.
  [[nodiscard]] constexpr bool is_zero() const noexcept { return count_ == 0 || fraction_ == 0.0; }

 private:
  std::optional<std::int64_t> count_;
  double fraction_ = 1.0;
};

/// Lets fmt print a `Limit`, a fraction always with its point.
inline std::string format_as(Limit limit) {
  return limit.count() ? std::to_string(*limit.count()) : detail::with_point(limit.fraction());
}

}  // namespace fulmen

template <>
struct fmt::formatter<fulmen::Limit> : fulmen::detail::TextFormatter {};
