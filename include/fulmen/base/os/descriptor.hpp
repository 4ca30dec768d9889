#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

namespace fulmen::detail {

/// The most that one system call is asked to read or write.
inline constexpr std::uint64_t max_transfer_bytes = 8 << 20;

/// A program may start with standard output closed. The next file or socket would take its number, and with it all that
/// is printed, so this opens /dev/null for each standard stream that is closed.
void occupy_standard_descriptors() noexcept;

/// An open file, which no child process inherits.
class Descriptor {
 public:
  /// `action` begins the message of a failure.
  Descriptor(const std::filesystem::path& path, int flags, const char* action);
  Descriptor(Descriptor&& other) noexcept : descriptor_{std::exchange(other.descriptor_, -1)} {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_ = -1;
};

}  // namespace fulmen::detail
