#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

/// A regular file, read at any offset. It stays the same file if a save replaces it meanwhile.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Call it before allocating for a size that came from the file.
  void require(std::uint64_t offset, std::uint64_t count) const;

  void read(std::uint64_t offset, char* destination, std::uint64_t count) const;

  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t count) const;

 private:
  Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace fulmen::detail
