#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

/// A regular file, read at any offset. It stays the same file if a save replaces it meanwhile.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path)
      : file_{path, O_RDONLY | O_NONBLOCK, "cannot open it"} {  // a pipe must not block
    struct stat status{};
    if (::fstat(file_.get(), &status) != 0) system_failure("cannot open it");
    if (!S_ISREG(status.st_mode)) file_failure("it is not a regular file");
    size_ = status.st_size;
#ifdef __linux__
    ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);  // the disk reads further ahead while we sum
#endif
  }

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Call it before allocating for a size that came from the file.
  void require(std::uint64_t offset, std::uint64_t count) const {
    if (offset > size_ || count > size_ - offset) damaged("it is shorter than its headers say");
  }

  void read(std::uint64_t offset, char* destination, std::uint64_t count) const {
    require(offset, count);
    for (std::uint64_t done = 0; done < count;) {
      const auto got = ::pread(file_.get(), destination + done, std::min(count - done, max_transfer_bytes),
                               static_cast<off_t>(offset + done));
      if (got == 0) damaged("it shrank while it was read");
      if (got > 0) done += got;
      if (got < 0 && errno != EINTR) system_failure("cannot read it");
    }
  }

  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t count) const {
    require(offset, count);
    std::string bytes(count, '\0');
    read(offset, bytes.data(), count);
    return bytes;
  }

 private:
  Descriptor file_;
  std::uint64_t size_ = 0;
};

/// A file's bytes as memory, read when they are touched. Writes change only this process's copy.
class MappedFile {
 public:
  // Without NORESERVE the system refuses a writable mapping that is larger than its memory.
  explicit MappedFile(const InputFile& file)
      : size_{file.size()},
        data_{::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.descriptor(), 0)} {
    if (data_ == MAP_FAILED) system_failure("cannot map it");
  }

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(data_, size_); }

  [[nodiscard]] char* data() const { return static_cast<char*>(data_); }

 private:
  std::size_t size_;
  void* data_;
};

}  // namespace fulmen::detail
