#pragma once

#include <cstdint>
#include <optional>

#include <fulmen/policies/ipu/enums.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail::ipu {

/// Stands in for the device's generator during one call. Dropout takes none but the global one, so this borrows it.
/// The numbers follow from the seed and the call's index alone, which lets a resumed run repeat them.
class DeviceGenerator {
 public:
  DeviceGenerator(std::optional<std::int64_t> seed, std::int64_t call);

 private:
  std::optional<RandomDetour> detour_;
};

}  // namespace fulmen::detail::ipu
