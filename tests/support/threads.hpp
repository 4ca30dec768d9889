#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <thread>

namespace support {

inline std::ptrdiff_t count_threads() {
  return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {});
}

/// The kernel lists a thread for a moment after it was joined.
inline bool threads_fall_to(std::ptrdiff_t count) {
  for (int waits = 0; waits < 10'000 && count_threads() > count; ++waits) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  return count_threads() <= count;
}

}  // namespace support
