#include <cstdlib>

#include <fulmen/base/os/environment.hpp>

namespace fulmen::detail {

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): fulmen never writes to it
  return value != nullptr ? value : "";
}

}  // namespace fulmen::detail
