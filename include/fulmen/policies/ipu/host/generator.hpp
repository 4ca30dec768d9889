#pragma once

#include <cstdint>
#include <optional>

#include <c10/core/Device.h>

#include <fulmen/policies/ipu/settings.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail::ipu {

inline const bool options_seed_the_host = (seed_host = seed_everything) != nullptr;

/// Stands in for the device's generator during one call. Dropout takes none but the global one, so this borrows it.
/// The numbers follow from the seed and the call's index alone, which lets a resumed run repeat them.
class DeviceGenerator {
 public:
  DeviceGenerator(std::optional<std::int64_t> seed, std::int64_t call) {
    if (seed) detour_.emplace(Devices{}, static_cast<std::uint64_t>(call), static_cast<std::uint64_t>(*seed));
  }

 private:
  std::optional<RandomDetour> detour_;
};

}  // namespace fulmen::detail::ipu
