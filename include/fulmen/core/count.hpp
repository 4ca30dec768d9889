#pragma once

#include <concepts>
#include <cstdint>

namespace fulmen {

/// A whole number in an options struct. It reads as `std::int64_t` and refuses floating values at compile time.
class Count {
 public:
  constexpr Count(std::integral auto value) noexcept : value_{static_cast<std::int64_t>(value)} {}

  template <std::floating_point Floating>
  constexpr Count(Floating /*value*/) noexcept {
    static_assert(sizeof(Floating) == 0, "fulmen: this option is a count. Write a whole number: 1000, not 1e3.");
  }

  constexpr operator std::int64_t() const noexcept { return value_; }

 private:
  std::int64_t value_ = 0;
};

/// Lets fmt print a `Count`.
constexpr std::int64_t format_as(Count count) noexcept { return count; }

}  // namespace fulmen
