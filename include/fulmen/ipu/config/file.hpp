#pragma once

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <ios>
#include <random>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/format.h>

#include <fulmen/core/errors.hpp>

namespace fulmen::detail::ipu {

/// The most that a config file may hold.
inline constexpr std::size_t max_config_bytes = std::size_t{64} << 10U;

/// The file's bytes, up to one more than a config may have.
inline std::string read_config(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) throw IoError{path, "this is a folder, not a config file"};
  std::ifstream file{path, std::ios::binary};
  if (!file) throw IoError{path, std::generic_category().message(errno)};
  std::string text(max_config_bytes + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (file.bad()) throw IoError{path, std::generic_category().message(errno)};
  text.resize(static_cast<std::size_t>(file.gcount()));
  return text;
}

/// Replaces the file whole or not at all. `AtomicFile` would bring in LibTorch.
inline void write_text(const std::filesystem::path& path, std::string_view text) {
  std::error_code ignored;
  const auto status = std::filesystem::status(path, ignored);
  if (exists(status) && !is_regular_file(status)) throw IoError{path, "it is not the name of a regular file"};
  auto partial = path;
  partial += fmt::format(".{:x}.partial", std::random_device{}());
  std::ofstream file{partial, std::ios::binary};
  file << text;
  file.close();
  std::error_code error{file ? 0 : errno, std::generic_category()};
  if (file) std::filesystem::rename(partial, path, error);
  if (file && !error) return;
  std::filesystem::remove(partial, ignored);
  throw IoError{path, error.message()};
}

}  // namespace fulmen::detail::ipu
