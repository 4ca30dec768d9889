#pragma once

#include <cstdint>
#include <fstream>
#include <optional>

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

namespace fulmen::detail {

/// The process's resident memory, where the system tells it through /proc.
inline std::optional<std::int64_t> resident_bytes() {
  std::int64_t size = 0;
  std::int64_t pages = 0;
  if (!(std::ifstream{"/proc/self/statm"} >> size >> pages)) return std::nullopt;
  return pages * ::sysconf(_SC_PAGESIZE);
}

inline std::int64_t peak_resident_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

/// Hands back to the system what the allocator holds unused.
inline void release_free_memory() { malloc_trim(0); }

inline double in_mib(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace fulmen::detail
