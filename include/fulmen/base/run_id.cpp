#include <random>

#include <fmt/format.h>

#include <fulmen/base/run_id.hpp>

namespace fulmen::detail {

std::string unique_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace fulmen::detail
