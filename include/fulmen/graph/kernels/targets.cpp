#include <fulmen/graph/kernels/targets.hpp>

// The files of vector/ are compiled once for each instruction set, whatever the flags of the program. A template could
// not do that, since a function's target cannot depend on a parameter.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <fulmen/graph/kernels/tile.hpp>

// NOLINTBEGIN(readability-duplicate-include, bugprone-suspicious-include)
namespace fulmen::detail::graph::portable {
#define FULMEN_DETAIL_LANES 4
#include <fulmen/graph/kernels/vector/all.ipp>
#undef FULMEN_DETAIL_LANES
}  // namespace fulmen::detail::graph::portable

#ifdef __x86_64__

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif
namespace fulmen::detail::graph::avx2 {
#define FULMEN_DETAIL_LANES 8
#include <fulmen/graph/kernels/vector/all.ipp>
#undef FULMEN_DETAIL_LANES
}  // namespace fulmen::detail::graph::avx2

#ifdef __clang__
#pragma clang attribute pop
#pragma clang attribute push(__attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512dq,avx512vl")
#endif
namespace fulmen::detail::graph::avx512 {
#define FULMEN_DETAIL_LANES 16
#include <fulmen/graph/kernels/vector/all.ipp>
#undef FULMEN_DETAIL_LANES
}  // namespace fulmen::detail::graph::avx512

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
// NOLINTEND(readability-duplicate-include, bugprone-suspicious-include)

namespace fulmen::detail::graph {

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> all{&portable::kernels};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return all;
  all.push_back(&avx2::kernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    all.push_back(&avx512::kernels);
  }
#endif
  return all;
}

const Kernels*& chosen_kernels() {
  static const Kernels* chosen = supported_kernels().back();
  return chosen;
}

}  // namespace fulmen::detail::graph
