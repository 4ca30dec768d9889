#pragma once

#include <cstddef>

#include <fulmen/base/os/input_file.hpp>

namespace fulmen::detail {

/// A file's bytes as memory, read when they are touched. Writes change only this process's copy.
class MappedFile {
 public:
  // Without NORESERVE the system refuses a writable mapping that is larger than its memory.
  explicit MappedFile(const InputFile& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] char* data() const { return static_cast<char*>(data_); }

 private:
  std::size_t size_;
  void* data_;
};

}  // namespace fulmen::detail
