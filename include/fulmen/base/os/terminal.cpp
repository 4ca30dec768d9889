#include <sys/ioctl.h>
#include <unistd.h>

#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/terminal.hpp>

namespace fulmen::detail {

bool is_terminal(std::FILE* stream) {
  return ::isatty(::fileno(stream)) == 1 && environment_variable("TERM") != "dumb";
}

std::size_t terminal_columns(std::FILE* stream) {
  winsize size{};
  return ::ioctl(::fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0U;
}

}  // namespace fulmen::detail
