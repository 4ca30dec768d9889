#pragma once

#include <cstdint>

// What a file may ask of a reader, apart from tensor data, which the file's own size bounds. The writers keep to the
// same limits, so that whatever is saved can be loaded.

namespace fulmen::detail {

/// For each of a zip directory, a pickle, the strings that a pickle expands to, and a safetensors header.
inline constexpr std::uint64_t max_header_bytes = 100'000'000;

/// For the operations in a pickle, the values that it expands to, and the values in a safetensors header.
inline constexpr std::uint64_t max_header_values = 8'000'000;

/// For lists and dictionaries within each other.
inline constexpr int max_nesting = 64;

}  // namespace fulmen::detail
