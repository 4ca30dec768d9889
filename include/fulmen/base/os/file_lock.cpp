#include <cerrno>
#include <functional>
#include <system_error>

#include <fcntl.h>
#include <sys/file.h>

#include <fulmen/base/os/file_lock.hpp>

namespace fulmen::detail {

FileLock FileLock::try_for(const std::filesystem::path& path) {
  FileLock lock;
  if (!lock.open(path)) return lock;
  if (::flock(lock.file_->get(), LOCK_EX | LOCK_NB) == 0) {
    lock.result_ = Result::held;
  } else if (errno == EWOULDBLOCK) {
    lock.result_ = Result::busy;
  }
  return lock;
}

FileLock FileLock::occupy(const std::filesystem::path& folder, std::string_view name) {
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

bool FileLock::open(const std::filesystem::path& path) try {
  std::error_code unknown;  // NFS locks only what is open for writing
  file_.emplace(path, (is_directory(path, unknown) ? O_RDONLY : O_RDWR) | O_NONBLOCK, "cannot open it");
  return true;
} catch (const std::system_error&) {
  return false;
}

}  // namespace fulmen::detail
