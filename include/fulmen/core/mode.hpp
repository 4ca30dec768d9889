#pragma once

#include <cstdint>

namespace fulmen {

/// Whether a monitored metric is better when lower or when higher.
enum class Mode : std::uint8_t { min, max };

}  // namespace fulmen
