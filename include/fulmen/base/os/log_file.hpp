#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

inline void make_folders(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw IoError{folder, "cannot create the folder: " + error.message()};
}

/// Creates an empty file, or returns false if it exists. Of several processes that try, one succeeds.
inline bool claim_file(const std::filesystem::path& path) {
  make_folders(std::filesystem::absolute(path).parent_path());
  try {
    const Descriptor file{path, O_WRONLY | O_CREAT | O_EXCL, "cannot create the file"};
    return true;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_exists) return false;
    throw IoError{path, error.what()};
  }
}

/// Copies a file to `stem.1`, or the next number that is free, and returns the copy's path.
inline std::filesystem::path keep_copy(const std::filesystem::path& path, const std::filesystem::path& stem) {
  std::filesystem::path copy;
  for (int number = 1; copy.empty() || !claim_file(copy); ++number) copy = fmt::format("{}.{}", stem.string(), number);
  std::error_code error;
  std::filesystem::copy_file(path, copy, std::filesystem::copy_options::overwrite_existing, error);
  if (!error) return copy;
  std::error_code ignored;
  std::filesystem::remove(copy, ignored);
  throw IoError{copy, "cannot write: " + error.message()};
}

/// A file that only grows. What `append` has returned from survives the death of the process.
class LogFile {
 public:
  explicit LogFile(const std::filesystem::path& path) try
      : path_{path}, file_{path, O_WRONLY | O_CREAT | O_APPEND, "cannot open for writing"} {
  } catch (const std::system_error& error) {
    throw IoError{path, error.what()};
  }

  [[nodiscard]] std::int64_t size() const { return ::lseek(file_.get(), 0, SEEK_END); }

  void append(std::string_view bytes) {
    for (std::string_view rest = bytes; !rest.empty();) {
      const auto written = ::write(file_.get(), rest.data(), rest.size());
      if (written >= 0) rest.remove_prefix(static_cast<std::size_t>(written));
      if (written >= 0 || errno == EINTR) continue;
      const std::string cause = std::generic_category().message(errno);
      // Half a record would hide every later one.
      [[maybe_unused]] const int cut = ::ftruncate(file_.get(), size() - (std::ssize(bytes) - std::ssize(rest)));
      throw IoError{path_, "cannot write: " + cause};
    }
  }

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace fulmen::detail
