#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace fulmen::detail {

/// Row `n` holds the remainder of each byte followed by `n` zero bytes.
using CrcTables = std::array<std::array<std::uint32_t, 256>, 16>;

inline CrcTables make_crc_tables() {
  CrcTables tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ ((remainder & 1) * 0xedb88320U);
      table[byte] = remainder;
    }
  }
  return tables;
}

/// The zip format's checksum of `bytes`, going on from that of the bytes before. LibTorch does not export its own.
inline std::uint32_t zip_checksum(std::string_view bytes, std::uint32_t before = 0) {
  static const CrcTables tables = make_crc_tables();
  const auto word = [](std::uint32_t value, std::size_t row) {
    return tables[row + 3][value & 0xff] ^ tables[row + 2][(value >> 8) & 0xff] ^
           tables[row + 1][(value >> 16) & 0xff] ^ tables[row][value >> 24];
  };
  std::uint32_t crc = ~before;
  for (; bytes.size() >= 16; bytes.remove_prefix(16)) {
    std::array<std::uint32_t, 4> words{};
    std::memcpy(words.data(), bytes.data(), 16);
    crc = word(words[3], 0) ^ word(words[2], 4) ^ word(words[1], 8) ^ word(words[0] ^ crc, 12);
  }
  for (const char byte : bytes) crc = (crc >> 8) ^ tables[0][(crc ^ byte) & 0xff];
  return ~crc;
}

}  // namespace fulmen::detail
