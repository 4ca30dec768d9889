#pragma once

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include <c10/util/Exception.h>

#include <fulmen/core/errors.hpp>

// The readers and writers throw only the cause. Each public function adds the path, through `rethrow_as_io_error`.

namespace fulmen::detail {

[[noreturn]] inline void file_failure(const std::string& cause) { throw std::runtime_error{cause}; }

[[noreturn]] inline void damaged(std::string_view how) { file_failure("the file is damaged: " + std::string{how}); }

/// Reports the `errno` of the call that just failed.
[[noreturn]] inline void system_failure(const char* action) {
  throw std::system_error{errno, std::generic_category(), action};
}

/// Call it in a `catch` block.
[[noreturn]] inline void rethrow_as_io_error(const std::filesystem::path& path) {
  try {
    throw;
  } catch (const c10::Error& error) {
    throw IoError{path, error.what_without_backtrace()};
  } catch (const std::exception& error) {
    throw IoError{path, error.what()};
  }
}

}  // namespace fulmen::detail
