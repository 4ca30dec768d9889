#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace fulmen::detail {

template <std::unsigned_integral Word>
std::string little_endian(Word word) {
  std::string bytes;
  for (std::size_t i = 0; i < sizeof word; ++i) bytes += static_cast<char>(word >> (8 * i));
  return bytes;
}

template <std::unsigned_integral Word>
std::string big_endian(Word word) {
  const std::string bytes = little_endian(word);
  return {bytes.rbegin(), bytes.rend()};
}

inline constexpr std::uint32_t png_polynomial = 0xedb88320;
inline constexpr std::uint32_t castagnoli_polynomial = 0x82f63b78;

/// The 32-bit cyclic redundancy check for a reflected polynomial.
template <std::uint32_t Polynomial>
std::uint32_t cyclic_checksum(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < remainders.size(); ++byte) {
      std::uint32_t remainder = byte;
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? Polynomial : 0);
      remainders[byte] = remainder;
    }
    return remainders;
  }();
  std::uint32_t sum = ~0U;
  for (const char byte : bytes) sum = table[(sum ^ static_cast<unsigned char>(byte)) & 0xff] ^ (sum >> 8);
  return ~sum;
}

}  // namespace fulmen::detail
