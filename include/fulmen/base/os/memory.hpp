#pragma once

#include <cstddef>
#include <cstdint>
#include <fstream>
#include <memory>
#include <optional>

#include <sys/mman.h>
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

/// Makes the first write to new memory several times as fast, where the system has huge pages to give.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t huge = 2 << 20;
  if (std::align(huge, huge, data, bytes) != nullptr) ::madvise(data, bytes / huge * huge, MADV_HUGEPAGE);
#endif
}

inline double in_mib(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace fulmen::detail
