#include <isa-l/crc.h>

#include <fulmen/formats/checksums.hpp>

namespace fulmen::detail {

std::uint32_t zip_checksum(std::string_view bytes, std::uint32_t before) {
  return crc32_gzip_refl(before, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::uint32_t castagnoli_checksum(std::string_view bytes) {
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
}

}  // namespace fulmen::detail
