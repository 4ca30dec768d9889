#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

#include <fmt/format.h>

namespace fulmen {

/// An option, a module or the data cannot work as given. The message names the cause and the fix.
class MisconfigurationError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A file could not be read or written.
class IoError : public std::runtime_error {
 public:
  IoError(std::filesystem::path path, std::string_view cause);

  /// The file concerned.
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

 private:
  std::filesystem::path path_;
};

/// Receives each warning, possibly from several threads.
using WarningSink = void (*)(std::string_view message);

namespace detail {

[[noreturn]] void throw_misconfigured(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void misconfigured(fmt::format_string<Args...> format, Args&&... args) {
#if FMT_VERSION >= 100000  // fmt 9 has no get(), and fmt 12.2 deprecates the conversion
  throw_misconfigured(format.get(), fmt::make_format_args(args...));
#else
  throw_misconfigured(format, fmt::make_format_args(args...));
#endif
}

// Code that reads or writes a file throws only the cause. The public function above it calls `rethrow_as_io_error`.

[[noreturn]] void file_failure(const std::string& cause);
[[noreturn]] void damaged(std::string_view how);
/// Reports the `errno` of the call that just failed.
[[noreturn]] void system_failure(const char* action);

/// For a `catch` block: adds the path to the cause, and leaves out LibTorch's backtrace.
[[noreturn]] void rethrow_as_io_error(const std::filesystem::path& path);

}  // namespace detail

/// Sends the process's warnings to `sink`. Null means standard error. Returns the previous sink.
WarningSink set_warning_sink(WarningSink sink) noexcept;

/// Sends a warning to the present sink.
void warn(std::string_view message);

}  // namespace fulmen
