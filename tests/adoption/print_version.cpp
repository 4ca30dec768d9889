// Prints the version in each of its forms. It needs LibTorch and fmt to link.

#include <c10/core/Device.h>
#include <fmt/format.h>

#include <fulmen/version.hpp>

int main() {
  fmt::print("{} {}.{}.{} {}\n", fulmen::version_string, FULMEN_VERSION_MAJOR, FULMEN_VERSION_MINOR,
             FULMEN_VERSION_PATCH, FULMEN_VERSION);
  return c10::Device{"cpu"}.is_cpu() ? 0 : 1;
}
