#include <algorithm>
#include <cerrno>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fulmen/base/os/failure.hpp>
#include <fulmen/base/os/input_file.hpp>

namespace fulmen::detail {

InputFile::InputFile(const std::filesystem::path& path)
    : file_{path, O_RDONLY | O_NONBLOCK, "cannot open it"} {  // a pipe must not block
  struct stat status{};
  if (::fstat(file_.get(), &status) != 0) system_failure("cannot open it");
  if (!S_ISREG(status.st_mode)) file_failure("it is not a regular file");
  size_ = status.st_size;
#ifdef __linux__
  ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);  // the disk reads further ahead while we sum
#endif
}

void InputFile::require(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size_ || count > size_ - offset) damaged("it is shorter than its headers say");
}

void InputFile::read(std::uint64_t offset, char* destination, std::uint64_t count) const {
  require(offset, count);
  for (std::uint64_t done = 0; done < count;) {
    const auto got = ::pread(file_.get(), destination + done, std::min(count - done, max_transfer_bytes),
                             static_cast<off_t>(offset + done));
    if (got == 0) damaged("it shrank while it was read");
    if (got > 0) done += got;
    if (got < 0 && errno != EINTR) system_failure("cannot read it");
  }
}

std::string InputFile::read(std::uint64_t offset, std::uint64_t count) const {
  require(offset, count);
  std::string bytes(count, '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

}  // namespace fulmen::detail
