#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include <fulmen/base/os/log_file.hpp>
#include <fulmen/formats/bytes.hpp>
#include <fulmen/formats/checksums.hpp>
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

/// A TensorBoard event file: checksummed records, each an `Event` of event.proto.
class EventWriter {
 public:
  explicit EventWriter(const std::filesystem::path& path) : file_{path} { append(event(0).text(3, "brain.Event:2")); }

  [[nodiscard]] std::int64_t size() const { return file_.size(); }

  /// Tells readers that training starts at `step`, so that they forget what earlier files hold from there on.
  void start_session(std::int64_t step) { append(event(step).message(7, Proto{}.integer(1, 1))); }

  /// Writes a `Summary` that holds one `Summary.Value`.
  void write_value(std::int64_t step, const Proto& value) { write(step, Proto{}.message(1, value)); }

  /// Writes a `Summary`, whose field 1 is repeated for each value.
  void write(std::int64_t step, const Proto& summary) { append(event(step).message(5, summary)); }

 private:
  static Proto event(std::int64_t step) {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    return Proto{}.float64(1, now.count()).integer(2, step);
  }

  static std::string with_checksum(const std::string& bytes) {
    return bytes + little_endian(std::rotr(castagnoli_checksum(bytes), 15) + 0xa282ead8U);
  }

  void append(const Proto& message) {
    file_.append(with_checksum(little_endian(std::uint64_t{message.encoded().size()})) +
                 with_checksum(message.encoded()));
  }

  LogFile file_;
};

}  // namespace fulmen::detail
