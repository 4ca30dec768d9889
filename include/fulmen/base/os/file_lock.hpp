#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <sys/file.h>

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

  static FileLock try_for(const std::filesystem::path& path) {
    FileLock lock;
    if (!lock.open(path)) return lock;
    if (::flock(lock.file_->get(), LOCK_EX | LOCK_NB) == 0) {
      lock.result_ = Result::held;
    } else if (errno == EWOULDBLOCK) {
      lock.result_ = Result::busy;
    }
    return lock;
  }

  /// Marks a folder as in use, or with `name` only that name within it. Whoever finds it `busy` has marked it too, so
  /// of two that come at once at most one has it `held`. It is another kind of lock than the one above.
  static FileLock occupy(const std::filesystem::path& folder, std::string_view name = "") {
    FileLock lock;
    if (!lock.open(folder)) return lock;
    // A folder takes only shared locks of this kind, so it asks whether others have one too. Each name has its byte.
    struct flock own{};
    own.l_start = static_cast<off_t>(std::hash<std::string_view>{}(name) >> 2U);
    own.l_len = 1;
    struct flock other = own;
    own.l_type = F_RDLCK;
    other.l_type = F_WRLCK;
    if (::fcntl(lock.file_->get(), F_OFD_SETLK, &own) == 0 && ::fcntl(lock.file_->get(), F_OFD_GETLK, &other) == 0)
      lock.result_ = other.l_type == F_UNLCK || other.l_len != 1 ? Result::held : Result::busy;
    return lock;
  }

  [[nodiscard]] Result result() const { return result_; }

 private:
  FileLock() = default;

  bool open(const std::filesystem::path& path) try {
    std::error_code unknown;  // NFS locks only what is open for writing
    file_.emplace(path, (is_directory(path, unknown) ? O_RDONLY : O_RDWR) | O_NONBLOCK, "cannot open it");
    return true;
  } catch (const std::system_error&) {
    return false;
  }

  std::optional<Descriptor> file_;
  Result result_ = Result::unavailable;
};

}  // namespace fulmen::detail
