#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>

#include <fulmen/base/endian.hpp>
#include <fulmen/base/os/log_file.hpp>
#include <fulmen/formats/checksums.hpp>
#include <fulmen/loggers/tensorboard/protobuf.hpp>

namespace fulmen::detail {

/// A TensorBoard event file: checksummed records, each an `Event` of event.proto.
class EventWriter {
 public:
  explicit EventWriter(const std::filesystem::path& path) : file_{path} { append(event(0).text(3, "brain.Event:2")); }

  [[nodiscard]] std::int64_t size() const { return file_.size(); }

  /// Tells readers that training starts at `step`, so that they forget what earlier files hold from there on.
  void start_session(std::int64_t step) { append(event(step).message(7, Proto{}.integer(1, 1))); }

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
