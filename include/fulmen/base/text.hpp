#pragma once

#include <string>
#include <string_view>

#include <fmt/format.h>

namespace fulmen::detail {

/// Spells out control characters, so that users' text cannot steer a terminal. Other UTF-8 passes unchanged.
std::string printable(std::string_view text);

/// Useful for LibTorch's messages, which go on with a backtrace.
inline std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

/// A number as Python prints a float: 2 is "2.0".
std::string with_point(double value);

/// Hexadecimal digits that no other call or process gives.
std::string unique_name();

/// Prints a value as the text that its `format_as` gives, which fmt does by itself only from version 10 on.
struct TextFormatter : fmt::formatter<fmt::string_view> {
  auto format(const auto& value, auto& context) const {
    return fmt::formatter<fmt::string_view>::format(format_as(value), context);
  }
};

}  // namespace fulmen::detail
