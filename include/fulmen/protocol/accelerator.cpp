#include <fulmen/base/checks.hpp>
#include <fulmen/protocol/accelerator.hpp>

namespace fulmen::detail {

int checked_devices(std::string_view accelerator, const AcceleratorOptions& options) {
  OptionChecks{accelerator}.within("devices", options.devices, 1, 1024);
  return static_cast<int>(options.devices);
}

}  // namespace fulmen::detail
