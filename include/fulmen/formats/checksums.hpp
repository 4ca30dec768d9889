#pragma once

#include <cstdint>
#include <string_view>

namespace fulmen::detail {

/// The CRC-32 of zip archives, going on from that of the bytes before.
std::uint32_t zip_checksum(std::string_view bytes, std::uint32_t before = 0);

/// The CRC-32C of TensorBoard's records, which are shorter than 2 GB.
std::uint32_t castagnoli_checksum(std::string_view bytes);

}  // namespace fulmen::detail
