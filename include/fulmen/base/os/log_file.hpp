#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

void make_folders(const std::filesystem::path& folder);

/// Creates an empty file, or returns false if it exists. Of several processes that try, one succeeds.
bool claim_file(const std::filesystem::path& path);

/// Copies a file to such a name, and returns that.
std::filesystem::path keep_copy(const std::filesystem::path& path, const std::filesystem::path& stem);

/// A file that only grows. What `append` has returned from survives the death of the process.
class LogFile {
 public:
  explicit LogFile(const std::filesystem::path& path);

  [[nodiscard]] std::int64_t size() const;

  void append(std::string_view bytes);

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace fulmen::detail
