#pragma once

#include <filesystem>
#include <random>
#include <string>
#include <system_error>

namespace support {

/// A fresh folder, with a space and an accent in its name, that is removed with its contents.
class TempDir {
 public:
  TempDir() { std::filesystem::create_directories(path_); }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("fulmen tést " + std::to_string(std::random_device{}()));
};

}  // namespace support
