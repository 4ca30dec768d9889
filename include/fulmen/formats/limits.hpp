#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <fulmen/base/errors.hpp>

// What a file may ask of a reader, apart from tensor data, which the file's own size bounds. The writers keep to the
// same limits, so that whatever is saved can be loaded.

namespace fulmen::detail {

/// For each of a zip directory, a pickle, the strings that a pickle expands to, and a safetensors header.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;

/// For the operations in a pickle, the values that it expands to, and the values in a safetensors header.
inline constexpr std::uint64_t max_header_values = 8'000'000;

/// For lists and dictionaries within each other.
inline constexpr int max_nesting = 64;

/// Call this before parsing JSON: the parser's own callback would take quadratic time.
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
