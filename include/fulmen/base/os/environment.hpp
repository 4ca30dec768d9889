#pragma once

#include <cstdlib>
#include <string>

namespace fulmen::detail {

/// The value of an environment variable; empty if it is not set.
inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): fulmen never writes to it
  return value != nullptr ? value : "";
}

}  // namespace fulmen::detail
