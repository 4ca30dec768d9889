#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/descriptor.hpp>
#include <fulmen/base/os/scratch_file.hpp>

namespace fulmen::detail {

std::optional<std::int64_t> ScratchFile::append(const void* data, std::size_t count) {
  occupy_standard_descriptors();
  if (!file_) file_.reset(std::tmpfile());
  if (!file_ || ::fseeko(file_.get(), size_, SEEK_SET) != 0 || std::fwrite(data, 1, count, file_.get()) != count ||
      std::fflush(file_.get()) != 0) {
    return std::nullopt;
  }
  return std::exchange(size_, size_ + static_cast<std::int64_t>(count));
}

void ScratchFile::read(std::int64_t offset, void* data, std::size_t count) const {
  if (::fseeko(file_.get(), offset, SEEK_SET) != 0 || std::fread(data, 1, count, file_.get()) != count)
    system_failure("cannot read a temporary file");
}

void ScratchFile::Close::operator()(std::FILE* file) const { std::fclose(file); }

}  // namespace fulmen::detail
