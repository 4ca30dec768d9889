#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace fulmen::detail {

/// `memcpy` that writes past the caches, and so need not read the target first. glibc's does that only for a single
/// block of most of the last cache's size, and takes up to three times as long for many smaller ones.
inline void streaming_copy(std::byte* target, const std::byte* source, std::size_t size) {
  std::size_t done = 0;
#ifdef __x86_64__
  constexpr std::size_t width = sizeof(__m128i);
  done = std::min(size, -reinterpret_cast<std::uintptr_t>(target) % width);
  std::memcpy(target, source, done);
  for (; size - done >= width; done += width) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + done)));
  }
  _mm_sfence();  // another thread will read it
#endif
  std::memcpy(target + done, source + done, size - done);
}

}  // namespace fulmen::detail
