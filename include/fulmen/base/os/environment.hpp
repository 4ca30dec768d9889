#pragma once

#include <string>

namespace fulmen::detail {

/// The value of an environment variable; empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace fulmen::detail
