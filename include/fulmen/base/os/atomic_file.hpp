#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <string_view>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

/// A file that takes its name only once it is whole and on disk. Until `commit`, an earlier file of that name stays.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Its name until then.
  [[nodiscard]] const std::filesystem::path& partial() const { return partial_; }

  /// A failure waits for `commit`: LibTorch's zip writer writes from its destructor, where it would end the process.
  void write(const void* data, std::uint64_t count) noexcept;

  void write(std::string_view text) noexcept;

  /// All that `commit` does before the file takes its name.
  void flush();

  void commit();

 private:
  /// Keeps the disk busy while the next tensor is summed and copied, so that little is left for `fsync`.
  void start_writeback(std::uint64_t written) noexcept;

  static std::filesystem::path make_folder(const std::filesystem::path& path);

  /// The lock tells `remove_partial_files` that its writer is alive.
  Descriptor create_partial();

  std::filesystem::path path_;
  std::filesystem::path folder_;
  std::filesystem::path partial_;
  Descriptor file_;
  std::uint64_t unsent_ = 0;
  int write_error_ = 0;
  bool committed_ = false;
};

/// Removes what writers left in the folder when they were killed.
void remove_partial_files(const std::filesystem::path& folder);

/// Throws the `IoError` that saving there would begin with. It creates the folders, and leaves no file.
void require_writable(const std::filesystem::path& path);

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

void write_text_file(const std::filesystem::path& path, std::string_view text);

}  // namespace fulmen::detail
