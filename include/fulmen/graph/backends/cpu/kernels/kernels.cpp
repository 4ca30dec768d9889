// Highway compiles this file once for each instruction set, whatever the flags of the program.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <fulmen/graph/backends/cpu/kernels/kernels.hpp>

// The others differ from these in instructions that no kernel uses, or have vectors that cannot stand in an array.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fulmen/graph/backends/cpu/kernels/kernels.cpp"

// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fulmen::detail::graph::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/graph/backends/cpu/kernels/vectors.ipp>
#include <fulmen/graph/backends/cpu/kernels/math.ipp>
#include <fulmen/graph/backends/cpu/kernels/elementwise.ipp>
#include <fulmen/graph/backends/cpu/kernels/reduce.ipp>
#include <fulmen/graph/backends/cpu/kernels/copy.ipp>
#include <fulmen/graph/backends/cpu/kernels/indexing.ipp>
#include <fulmen/graph/backends/cpu/kernels/update.ipp>
#include <fulmen/graph/backends/cpu/kernels/multiply.ipp>
#include <fulmen/graph/backends/cpu/kernels/winograd.ipp>
#include <fulmen/graph/backends/cpu/kernels/random.ipp>
#include <fulmen/graph/backends/cpu/kernels/table.ipp>
// NOLINTEND(bugprone-suspicious-include)

}  // namespace fulmen::detail::graph::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// clang-format on

#if HWY_ONCE

namespace fulmen::detail::graph::cpu {

std::vector<const Kernels*> supported_kernels() {
  std::vector all{HWY_STATIC_DISPATCH(kernels)()};
  const auto add = [&](std::int64_t target, const Kernels* (*kernels)()) {
    const bool is_faster = target < HWY_STATIC_TARGET;
    if (kernels != nullptr && is_faster && (hwy::SupportedTargets() & target) != 0) all.push_back(kernels());
  };
  add(HWY_AVX2, HWY_CHOOSE_AVX2(kernels));
  add(HWY_AVX3, HWY_CHOOSE_AVX3(kernels));
  return all;
}

const Kernels*& chosen_kernels() {
  static const Kernels* chosen = supported_kernels().back();
  return chosen;
}

}  // namespace fulmen::detail::graph::cpu

#endif
