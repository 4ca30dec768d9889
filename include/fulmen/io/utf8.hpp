#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace fulmen::detail {

/// Whether Python would decode these bytes as UTF-8.
inline bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    std::uint32_t code = lead & (0x7fU >> length);
    for (int rest = length - 1; rest > 0; --rest) {
      if (i == text.size() || (text[i] & 0xc0) != 0x80) return false;
      code = (code << 6) | (text[i++] & 0x3f);
    }
    const std::uint32_t least = length == 2 ? 0x80 : 1U << ((5 * length) - 4);
    if (code < least || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return false;
  }
  return true;
}

}  // namespace fulmen::detail
