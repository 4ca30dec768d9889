#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>

namespace fulmen::detail {

/// A temporary file without a name, for bytes that are kept out of memory until they are needed.
class ScratchFile {
 public:
  /// Returns the offset of the bytes, or nothing if there is no room for them.
  std::optional<std::int64_t> append(const void* data, std::size_t count);

  void read(std::int64_t offset, void* data, std::size_t count) const;

 private:
  struct Close {
    void operator()(std::FILE* file) const;
  };

  std::unique_ptr<std::FILE, Close> file_;
  std::int64_t size_ = 0;
};

}  // namespace fulmen::detail
