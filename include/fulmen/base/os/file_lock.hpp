#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

/// A claim on a file or folder that other threads and processes respect, and that ends when its holder dies.
/// Nobody ever waits for one, so jobs that share folders cannot block each other.
class FileLock {
 public:
  enum class Result : std::uint8_t {
    held,
    busy,         ///< Someone else has it.
    unavailable,  ///< The file is not there, or its file system has no locks.
  };

  static FileLock try_for(const std::filesystem::path& path);

  /// Marks a folder as in use, or with `name` only that name within it. Whoever finds it `busy` has marked it too, so
  /// of two that come at once at most one has it `held`. These locks and those of `try_for` ignore each other.
  static FileLock occupy(const std::filesystem::path& folder, std::string_view name = "");

  [[nodiscard]] Result result() const { return result_; }

 private:
  FileLock() = default;

  bool open(const std::filesystem::path& path);

  std::optional<Descriptor> file_;
  Result result_ = Result::unavailable;
};

}  // namespace fulmen::detail
