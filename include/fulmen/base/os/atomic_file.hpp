#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/descriptor.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/base/text.hpp>

namespace fulmen::detail {

/// A file that takes its name only once it is whole and on disk. Until `commit`, an earlier file of that name stays.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path)
      : path_{std::filesystem::absolute(path)}, folder_{make_folder(path_)}, file_{create_partial()} {}

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    if (!committed_) ::unlink(partial_.c_str());
  }

  /// The temporary file's name, until `commit`.
  [[nodiscard]] const std::filesystem::path& partial() const { return partial_; }

  /// A failure waits for `commit`: LibTorch's zip writer writes from its destructor, where it would end the process.
  void write(const void* data, std::uint64_t count) noexcept {
    const auto* bytes = static_cast<const char*>(data);
    for (std::uint64_t done = 0; done < count && write_error_ == 0;) {
      const auto written = ::write(file_.get(), bytes + done, std::min(count - done, max_transfer_bytes));
      if (written >= 0) done += written;
      if (written < 0 && errno != EINTR) write_error_ = errno;
      if (written > 0) start_writeback(written);
    }
  }

  void write(std::string_view text) noexcept { write(text.data(), text.size()); }

  /// Syncs the data to disk, as `commit` does before it renames the file.
  void flush() {
    if (write_error_ != 0) throw std::system_error{write_error_, std::generic_category(), "cannot write it"};
    // Someone who made the earlier file private wants this one private too. Some file systems have no permissions.
    if (struct stat earlier{}; ::stat(path_.c_str(), &earlier) == 0) ::fchmod(file_.get(), earlier.st_mode & 0777);
    if (::fsync(file_.get()) != 0) system_failure("cannot write it");
  }

  void commit() {
    flush();
    const Descriptor folder{folder_, O_RDONLY | O_DIRECTORY, "cannot open its folder"};
    if (std::rename(partial_.c_str(), path_.c_str()) != 0) system_failure("cannot give it its name");
    committed_ = true;
    if (::fsync(folder.get()) != 0 && errno != EINVAL && errno != ENOTSUP) system_failure("cannot sync its folder");
  }

 private:
  /// Keeps the disk busy while the next tensor is summed and copied, so that little is left for `fsync`.
  void start_writeback(std::uint64_t written) noexcept {
    unsent_ += written;
    if (unsent_ < max_transfer_bytes) return;
    unsent_ = 0;
#ifdef __linux__
    ::sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
  }

  static std::filesystem::path make_folder(const std::filesystem::path& path) {
    std::error_code error;
    const auto status = std::filesystem::status(path, error);
    if (!path.has_filename() || (exists(status) && !is_regular_file(status))) {
      file_failure("it is not the name of a regular file");
    }
    std::filesystem::path folder = path.parent_path();
    std::filesystem::create_directories(folder, error);
    if (error) throw std::system_error{error, "cannot create its folder"};
    return folder;
  }

  /// The lock tells `remove_partial_files` that its writer is alive.
  Descriptor create_partial() {
    for (;;) {
      partial_ = folder_ / (".fulmen-" + unique_name() + ".partial");
      Descriptor file{partial_, O_WRONLY | O_CREAT | O_EXCL, "cannot create it"};
      while (::flock(file.get(), LOCK_EX) != 0 && errno == EINTR) {
      }
      if (::access(partial_.c_str(), F_OK) == 0) return file;  // or it was removed just before the lock
    }
  }

  std::filesystem::path path_;
  std::filesystem::path folder_;
  std::filesystem::path partial_;
  Descriptor file_;
  std::uint64_t unsent_ = 0;
  int write_error_ = 0;
  bool committed_ = false;
};

/// Removes what writers left in the folder when they were killed.
inline void remove_partial_files(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry{folder / ".", error}; entry != end(entry); entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(".fulmen-") || !name.ends_with(".partial")) continue;
    const FileLock lock = FileLock::try_for(entry->path());
    if (lock.result() == FileLock::Result::held) ::unlink(entry->path().c_str());
  }
}

/// Throws the `IoError` that saving there would begin with. It creates the folders, and leaves no file.
inline void require_writable(const std::filesystem::path& path) try {
  const AtomicFile abandoned{path};
  remove_partial_files(path.parent_path());
} catch (const std::exception& error) {
  throw IoError{path, error.what()};
}

/// Replaces the file, whole or not at all, by what `write(AtomicFile&)` writes. It creates the folders.
template <class Write>
void replace_file(const std::filesystem::path& path, Write write) try {
  AtomicFile file{path};
  write(file);
  file.commit();
} catch (const IoError&) {
  throw;
} catch (const std::exception& error) {
  throw IoError{path, error.what()};
}

inline void write_text_file(const std::filesystem::path& path, std::string_view text) {
  replace_file(path, [&](AtomicFile& file) { file.write(text); });
}

}  // namespace fulmen::detail
