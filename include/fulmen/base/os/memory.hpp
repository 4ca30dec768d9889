#pragma once

#include <cstdint>
#include <optional>

namespace fulmen::detail {

/// The process's resident memory, where the system tells it through /proc.
std::optional<std::int64_t> resident_bytes();

std::int64_t peak_resident_bytes();

/// Hands back to the system what the allocator holds unused.
void release_free_memory();

inline double in_mib(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace fulmen::detail
