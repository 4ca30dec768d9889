#pragma once

#include <unistd.h>

namespace fulmen::detail {

/// Whether that process has a terminal to itself, and this one runs apart from its process group. An interactive shell
/// starts each command so. A script does not.
inline bool is_interactive_shell(int process) { return ::getsid(process) == process && ::getpgrp() != process; }

}  // namespace fulmen::detail
