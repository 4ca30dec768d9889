#pragma once

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/passwords.hpp>
#include <fulmen/base/text.hpp>

namespace fulmen {

/// An option, a module or the data cannot work as given. The message names the cause and the mend.
class MisconfigurationError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A file could not be read or written.
class IoError : public std::runtime_error {
 public:
  IoError(std::filesystem::path path, std::string_view cause)
      : std::runtime_error{detail::printable(detail::without_passwords(fmt::format("{}: {}", path.string(), cause)))},
        path_{std::move(path)} {}

  /// The file concerned.
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

 private:
  std::filesystem::path path_;
};

/// Receives each warning, possibly from several threads.
using WarningSink = void (*)(std::string_view message);

namespace detail {

inline void print_warning(std::string_view message) {
  std::fputs(fmt::format("fulmen: warning: {}\n", printable(message)).c_str(), stderr);
}

inline std::atomic<WarningSink> warning_sink{print_warning};

template <class... Args>
[[noreturn]] void misconfigured(fmt::format_string<Args...> format, Args&&... args) {
  throw MisconfigurationError{printable(without_passwords(fmt::format(format, std::forward<Args>(args)...)))};
}

}  // namespace detail

/// Sends the process's warnings to `sink`, or to standard error if it is null. Returns the previous sink.
inline WarningSink set_warning_sink(WarningSink sink) noexcept {
  return detail::warning_sink.exchange(sink != nullptr ? sink : detail::print_warning);
}

/// Sends a warning to the present sink.
inline void warn(std::string_view message) { detail::warning_sink.load()(detail::without_passwords(message)); }

}  // namespace fulmen
