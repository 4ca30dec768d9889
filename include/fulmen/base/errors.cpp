#include <atomic>
#include <cerrno>
#include <cstdio>
#include <exception>
#include <system_error>
#include <utility>

#include <c10/util/Exception.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/passwords.hpp>
#include <fulmen/base/text.hpp>

namespace fulmen::detail {

namespace {

void print_warning(std::string_view message) {
  std::fputs(fmt::format("fulmen: warning: {}\n", printable(message)).c_str(), stderr);
}

std::atomic<WarningSink> warning_sink{print_warning};

}  // namespace

void throw_misconfigured(fmt::string_view format, fmt::format_args arguments) {
  throw MisconfigurationError{printable(without_passwords(fmt::vformat(format, arguments)))};
}

void file_failure(const std::string& cause) { throw std::runtime_error{cause}; }

void damaged(std::string_view how) { file_failure("the file is damaged: " + std::string{how}); }

void system_failure(const char* action) { throw std::system_error{errno, std::generic_category(), action}; }

void rethrow_as_io_error(const std::filesystem::path& path) {
  try {
    throw;
  } catch (const IoError&) {
    throw;
  } catch (const c10::Error& error) {
    throw IoError{path, error.what_without_backtrace()};
  } catch (const std::exception& error) {
    throw IoError{path, error.what()};
  }
}

}  // namespace fulmen::detail

namespace fulmen {

IoError::IoError(std::filesystem::path path, std::string_view cause)
    : std::runtime_error{detail::printable(detail::without_passwords(fmt::format("{}: {}", path.string(), cause)))},
      path_{std::move(path)} {}

WarningSink set_warning_sink(WarningSink sink) noexcept {
  return detail::warning_sink.exchange(sink != nullptr ? sink : detail::print_warning);
}

void warn(std::string_view message) { detail::warning_sink.load()(detail::without_passwords(message)); }

}  // namespace fulmen
