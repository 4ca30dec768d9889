#pragma once

#include <cstddef>
#include <cstdio>

#include <sys/ioctl.h>
#include <unistd.h>

#include <fulmen/base/os/environment.hpp>

namespace fulmen::detail {

/// Whether the stream leads to a terminal on which a line can be drawn over.
inline bool is_terminal(std::FILE* stream) {
  return ::isatty(::fileno(stream)) == 1 && environment_variable("TERM") != "dumb";
}

/// The columns of the stream's terminal, or 0 if it does not tell.
inline std::size_t terminal_columns(std::FILE* stream) {
  winsize size{};
  return ::ioctl(::fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0U;
}

/// Whether `process` leads its session, and this process is in another process group. That is how an interactive shell
/// starts each command. A script does not.
inline bool is_interactive_shell(int process) { return ::getsid(process) == process && ::getpgrp() != process; }

}  // namespace fulmen::detail
