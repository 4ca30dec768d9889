#include <unistd.h>

#include <fulmen/base/os/shell.hpp>

namespace fulmen::detail {

bool is_interactive_shell(int process) { return ::getsid(process) == process && ::getpgrp() != process; }

}  // namespace fulmen::detail
