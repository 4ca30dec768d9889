#pragma once

#include <string>
#include <string_view>

namespace fulmen::detail {

/// Spells out control characters, so that users' text cannot steer a terminal. Other UTF-8 passes unchanged.
std::string printable(std::string_view text);

/// LibTorch's messages go on with a backtrace.
inline std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

/// A number as Python prints a float: 2 is "2.0".
std::string with_point(double value);

}  // namespace fulmen::detail
