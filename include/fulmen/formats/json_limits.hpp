#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <fulmen/base/os/failure.hpp>
#include <fulmen/formats/limits.hpp>

namespace fulmen::detail {

/// Checked before parsing: the parser's own callback would take quadratic time.
inline void check_json_limits(const std::string& text) {
  int depth = 0;
  std::uint64_t values = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '{' || c == '[') ++depth;
    if (c == '}' || c == ']') --depth;
    if (c == ',' || c == '{' || c == '[') ++values;
    if (depth > max_nesting) file_failure("it is nested deeper than the limit of 64");
    if (values > max_header_values) file_failure("its header is above the limit of 8 million values");
  }
}

}  // namespace fulmen::detail
