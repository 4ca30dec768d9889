#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

static_assert(std::endian::native == std::endian::little, "fulmen: checkpoints need a little-endian machine.");

inline void append_little_endian(std::string& bytes, std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
}

template <std::unsigned_integral Word>
std::string little_endian(Word word) {
  std::string bytes;
  append_little_endian(bytes, word, sizeof word);
  return bytes;
}

template <std::unsigned_integral Word>
std::string big_endian(Word word) {
  const std::string bytes = little_endian(word);
  return {bytes.rbegin(), bytes.rend()};
}

/// Reads bytes in order and never past their end.
class ByteCursor {
 public:
  explicit ByteCursor(std::string_view bytes) : rest_{bytes} {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) damaged("a header ends too early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// The bytes up to the next line feed, which is passed over.
  std::string_view line() {
    const std::string_view taken = take(rest_.find('\n'));
    take(1);
    return taken;
  }

  /// A little-endian number of at most 8 bytes.
  std::uint64_t number(std::size_t width) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(width).data(), width);
    return value;
  }

 private:
  std::string_view rest_;
};

}  // namespace fulmen::detail
