#pragma once

#include <cstdint>

#include <fulmen/policies/ipu/options.hpp>

// The options that no IPU could run.

namespace fulmen::detail::ipu {

/// Refuses what PopTorch refuses when it compiles, whatever the device.
void check_compilable(const Options& options, bool training);

/// Refuses a number of IPUs that hardware cannot reserve.
void check_reservable(const Options& options, std::int64_t present);

}  // namespace fulmen::detail::ipu
