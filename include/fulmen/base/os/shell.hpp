#pragma once

namespace fulmen::detail {

/// Whether that process has a terminal to itself, and this one runs apart from its process group. An interactive shell
/// starts each command so. A script does not.
bool is_interactive_shell(int process);

}  // namespace fulmen::detail
