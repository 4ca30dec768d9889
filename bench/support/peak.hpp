#pragma once

// The limit of the comparison: what a core can multiply and add.

#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "timing.hpp"

namespace bench {
namespace peak {

inline constexpr int chains = 12;  // enough to hide the latency of two units, and few enough for 16 registers
inline constexpr std::int64_t rounds = 20'000'000;

/// Each chain starts and ends here, so that the compiler can neither merge nor drop them.
inline volatile float opaque = 1;

// Each loop returns its number of lanes.

#ifdef __x86_64__
[[gnu::target("avx512f")]] inline int avx512_loop() {
  __m512 sums[chains];
#pragma GCC unroll chains
  for (auto& sum : sums) sum = __m512{} + opaque;
  const __m512 half = _mm512_set1_ps(0.5F);
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll chains
    for (auto& sum : sums) sum = _mm512_fmadd_ps(sum, half, half);
  }
#pragma GCC unroll chains
  for (const auto& sum : sums) opaque = sum[0];
  return 16;
}

[[gnu::target("avx,fma")]] inline int avx_loop() {
  __m256 sums[chains];
#pragma GCC unroll chains
  for (auto& sum : sums) sum = __m256{} + opaque;
  const __m256 half = _mm256_set1_ps(0.5F);
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll chains
    for (auto& sum : sums) sum = _mm256_fmadd_ps(sum, half, half);
  }
#pragma GCC unroll chains
  for (const auto& sum : sums) opaque = sum[0];
  return 8;
}
#endif

inline int portable_loop() {
  using Vector [[gnu::vector_size(16)]] = float;
  Vector sums[chains];
#pragma GCC unroll chains
  for (auto& sum : sums) sum = Vector{} + opaque;
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll chains
    for (auto& sum : sums) sum = (sum * 0.5F) + 0.5F;
  }
#pragma GCC unroll chains
  for (const auto& sum : sums) opaque = sum[0];
  return 4;
}

inline int widest_loop() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return avx512_loop();
  if (__builtin_cpu_supports("fma")) return avx_loop();
#endif
  return portable_loop();
}

}  // namespace peak

inline double peak_flops_per_second() {
  int lanes = 0;
  const double seconds = cpu_seconds([&] { lanes = peak::widest_loop(); });
  return 2.0 * lanes * peak::chains * peak::rounds / seconds;
}

}  // namespace bench
