#pragma once

#include <cstdint>
#include <optional>

namespace fulmen::detail {

/// The process's resident memory, where the system tells it through /proc.
std::optional<std::int64_t> resident_bytes();

std::int64_t peak_resident_bytes();

inline double in_mib(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace fulmen::detail
