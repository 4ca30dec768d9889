#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <iterator>
#include <string>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/log_file.hpp>

namespace fulmen::detail {

namespace {

/// Creates `stem.1`, or the next number that is free.
std::filesystem::path claim_numbered(const std::filesystem::path& stem) {
  std::filesystem::path path;
  for (int number = 1; path.empty() || !claim_file(path); ++number) path = fmt::format("{}.{}", stem.string(), number);
  return path;
}

}  // namespace

void make_folders(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw IoError{folder, "cannot create the folder: " + error.message()};
}

bool claim_file(const std::filesystem::path& path) {
  make_folders(std::filesystem::absolute(path).parent_path());
  try {
    const Descriptor file{path, O_WRONLY | O_CREAT | O_EXCL, "cannot create the file"};
    return true;
  } catch (const std::system_error& error) {
    if (error.code() == std::errc::file_exists) return false;
    throw IoError{path, error.what()};
  }
}

std::filesystem::path keep_copy(const std::filesystem::path& path, const std::filesystem::path& stem) {
  std::filesystem::path copy = claim_numbered(stem);
  std::error_code error;
  std::filesystem::copy_file(path, copy, std::filesystem::copy_options::overwrite_existing, error);
  if (!error) return copy;
  std::error_code ignored;
  std::filesystem::remove(copy, ignored);
  throw IoError{copy, "cannot write: " + error.message()};
}

LogFile::LogFile(const std::filesystem::path& path) try
    : path_{path}, file_{path, O_WRONLY | O_CREAT | O_APPEND, "cannot open for writing"} {
} catch (const std::system_error& error) {
  throw IoError{path, error.what()};
}

std::int64_t LogFile::size() const { return ::lseek(file_.get(), 0, SEEK_END); }

void LogFile::append(std::string_view bytes) {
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

}  // namespace fulmen::detail
