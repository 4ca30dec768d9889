#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <fulmen/base/text.hpp>

namespace fulmen {

/// A kind of loop, and the trainer's function that runs it.
enum class Stage : std::uint8_t { fit, validate, test, predict };

/// The name of a `Stage`, which also lets fmt print it.
constexpr std::string_view format_as(Stage stage) {
  return std::array<std::string_view, 4>{"fit", "validate", "test", "predict"}.at(static_cast<std::size_t>(stage));
}

}  // namespace fulmen

template <>
struct fmt::formatter<fulmen::Stage> : fulmen::detail::TextFormatter {};
