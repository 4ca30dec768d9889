#pragma once

// Eight floats at a time. Without -ffast-math compilers vectorize neither sums nor `exp` by themselves.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numbers>

#ifdef __x86_64__
#define BENCH_VECTORIZED __attribute__((target("avx2,fma")))
#else
#define BENCH_VECTORIZED
#endif

namespace bench::limit {

using Index = std::ptrdiff_t;
using Floats = float __attribute__((vector_size(32)));
using Integers = std::int32_t __attribute__((vector_size(32)));

inline constexpr Index lanes = 8;

BENCH_VECTORIZED inline Floats load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

BENCH_VECTORIZED inline void put(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }

BENCH_VECTORIZED inline Floats all(float value) { return value - Floats{}; }

BENCH_VECTORIZED inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }

BENCH_VECTORIZED inline float total(Floats v) {
  v += __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3);
  v += __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5);
  return v[0] + v[1];
}

BENCH_VECTORIZED inline float largest(Floats v) {
  v = larger(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = larger(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  return v[0] > v[1] ? v[0] : v[1];
}

/// For `x` of at most 0, as a power of two times a Taylor series.
BENCH_VECTORIZED inline Floats exp(Floats x) {
  x = larger(x, all(-80));
  const Integers power = __builtin_convertvector((x * std::numbers::log2e_v<float>)-0.5F, Integers);
  const Floats r = x - (__builtin_convertvector(power, Floats) * std::numbers::ln2_v<float>);
  Floats series = all(1.F / 720);
  series = (series * r) + (1.F / 120);
  series = (series * r) + (1.F / 24);
  series = (series * r) + (1.F / 6);
  series = (series * r) + 0.5F;
  series = (series * r) + 1;
  series = (series * r) + 1;
  return series * __builtin_bit_cast(Floats, (power + 127) << 23);
}

/// `to += from`, for a multiple of `lanes`.
BENCH_VECTORIZED inline void add(float* to, const float* from, Index count) {
  for (Index i = 0; i < count; i += lanes) put(to + i, load(to + i) + load(from + i));
}

}  // namespace bench::limit
