#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include <fulmen/base/endian.hpp>
#include <fulmen/formats/utf8.hpp>

namespace fulmen::detail {

/// Writes a protocol buffer, field by field. It spares every user a dependency on protobuf and its compiler.
class Proto {
 public:
  Proto& integer(int field, std::int64_t value) { return key(field, 0).varint(static_cast<std::uint64_t>(value)); }
  Proto& float64(int field, double value) {
    return key(field, 1).raw(little_endian(std::bit_cast<std::uint64_t>(value)));
  }
  Proto& float32(int field, float value) {
    return key(field, 5).raw(little_endian(std::bit_cast<std::uint32_t>(value)));
  }
  Proto& bytes(int field, std::string_view value) { return key(field, 2).varint(value.size()).raw(value); }
  Proto& message(int field, const Proto& value) { return bytes(field, value.encoded()); }

  /// Readers reject a string that is not UTF-8, and with it the whole event, so such a one is written escaped.
  Proto& text(int field, std::string_view value) {
    return bytes(field, is_utf8(value) ? std::string{value} : fmt::format("{:?}", value));
  }

  [[nodiscard]] const std::string& encoded() const noexcept { return encoded_; }

 private:
  Proto& key(int field, unsigned wire_type) { return varint((static_cast<std::uint64_t>(field) << 3) | wire_type); }

  Proto& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) encoded_ += static_cast<char>(value | 0x80);
    encoded_ += static_cast<char>(value);
    return *this;
  }

  Proto& raw(std::string_view value) {
    encoded_ += value;
    return *this;
  }

  std::string encoded_;
};

}  // namespace fulmen::detail
