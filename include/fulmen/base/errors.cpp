#include <atomic>
#include <cstdio>
#include <utility>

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
