#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace fulmen::detail {

/// The CRC-32C of TensorBoard's records, which has another polynomial than that of zip and PNG.
inline std::uint32_t castagnoli_checksum(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < remainders.size(); ++byte) {
      std::uint32_t remainder = byte;
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? 0x82f63b78U : 0);
      remainders[byte] = remainder;
    }
    return remainders;
  }();
  std::uint32_t sum = ~0U;
  for (const char byte : bytes) sum = table[(sum ^ static_cast<unsigned char>(byte)) & 0xff] ^ (sum >> 8);
  return ~sum;
}

}  // namespace fulmen::detail
