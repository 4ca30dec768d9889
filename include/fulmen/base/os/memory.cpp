#include <fstream>

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fulmen/base/os/memory.hpp>

namespace fulmen::detail {

std::optional<std::int64_t> resident_bytes() {
  std::int64_t size = 0;
  std::int64_t pages = 0;
  if (!(std::ifstream{"/proc/self/statm"} >> size >> pages)) return std::nullopt;
  return pages * ::sysconf(_SC_PAGESIZE);
}

std::int64_t peak_resident_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

void release_free_memory() { malloc_trim(0); }

}  // namespace fulmen::detail
