#include <fulmen/policies/devices/auto_device.hpp>

namespace fulmen {

c10::Device AutoDevice::device(int local_rank) const {
  return std::visit([&](const auto& chosen) { return chosen.device(local_rank); }, chosen_);
}

int AutoDevice::device_count() const {
  return std::visit([](const auto& chosen) { return chosen.device_count(); }, chosen_);
}

std::optional<c10::Stream> AutoDevice::stream() const {
  const Cuda* cuda = std::get_if<Cuda>(&chosen_);
  return cuda != nullptr ? cuda->stream() : std::nullopt;
}

}  // namespace fulmen
