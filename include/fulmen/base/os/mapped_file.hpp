#pragma once

#include <cstddef>

#include <sys/mman.h>

#include <fulmen/base/os/failure.hpp>
#include <fulmen/base/os/input_file.hpp>

namespace fulmen::detail {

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
