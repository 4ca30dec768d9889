#include <sys/mman.h>

#include <fulmen/base/os/failure.hpp>
#include <fulmen/base/os/mapped_file.hpp>

namespace fulmen::detail {

MappedFile::MappedFile(const InputFile& file)
    : size_{file.size()},
      data_{::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.descriptor(), 0)} {
  if (data_ == MAP_FAILED) system_failure("cannot map it");
}

MappedFile::~MappedFile() { ::munmap(data_, size_); }

}  // namespace fulmen::detail
