#pragma once

// The small functions that a file may need. Those for float32 have no branch and no call, so that compilers turn the
// loops around them into vector code, which they cannot do with <math.h>'s. `exp`, `expm1` and `tanh` are within four
// units of the last place.

#include <array>
#include <string>
#include <string_view>

#include <range/v3/view/reverse.hpp>

namespace fulmen::detail::graph::c {

struct Helper {
  std::string_view name;
  std::string_view definition;
};

/// Each comes after those that it uses.
inline constexpr auto helpers = std::to_array<Helper>({
    {"$_bits(", R"($_inline uint32_t $_bits(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}
)"},
    {"$_float(", R"($_inline float $_float(uint32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}
)"},
    {"$_select(", R"(/* condition ? a : b */
$_inline float $_select(int condition, float a, float b) {
  const uint32_t mask = 0u - (uint32_t)condition;
  return $_float(($_bits(a) & mask) | ($_bits(b) & ~mask));
}
)"},
    {"$_series(", R"(/* e^x - 1, for x from -0.35 to 0.35. */
$_inline float $_series(float x) {
  const float high = 1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040));
  return x + x * x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24 + x * high)));
}
)"},
    {"$_exp(", R"(/* e^x = 2^n e^r. Adding 1.5 * 2^23 leaves n in the lowest bits. */
$_inline float $_exp(float x) {
  const int vanishes = x < -104.0f;
  const float y = $_select(x > 89.0f, 89.0f, $_select(vanishes, 0.0f, x));
  const int32_t n = (int32_t)($_bits(y * 1.44269504f + 12582912.0f) & 0x3fffu) ^ 0x2000;
  const int32_t whole = n - 0x2000, half = whole / 2;
  const float r = y - (float)whole * 0.693359375f + (float)whole * 2.12194440e-4f;
  const float first = $_float((uint32_t)(half + 127) << 23), second = $_float((uint32_t)(whole - half + 127) << 23);
  return $_select(vanishes, 0.0f, (1.0f + $_series(r)) * first * second);
}
)"},
    {"$_expm1(", R"($_inline float $_expm1(float x) {
  const int is_small = fabsf(x) < 0.35f;
  return $_select(is_small, $_series($_select(is_small, x, 0.0f)), $_exp(x) - 1.0f);
}
)"},
    {"$_tanh(", R"($_inline float $_tanh(float x) {
  const float growth = $_expm1($_select(fabsf(x) > 10.0f, 20.0f, 2.0f * fabsf(x)));
  return copysignf(growth / (growth + 2.0f), x);
}
)"},
    {"$_root(", R"(/* The square root of a finite number, by Newton's method for its reciprocal. */
$_inline float $_root(float x) {
  float y = $_float(0x5f400000u - ($_bits(x) >> 1)) * 0.9625f;
  y *= 1.5f - 0.5f * x * y * y;
  y *= 1.5f - 0.5f * x * y * y;
  return x * y * (1.5f - 0.5f * x * y * y);
}
)"},
    {"$_spoils_float(",
     R"(/* Whether x * x is NaN or infinite. It looks at the bits, which also works under -ffast-math. */
$_inline int $_spoils_float(float x) { return ($_bits(x) & 0x7fffffffu) >= 0x5f800000u; }
)"},
    {"$_spoils_double(",
     R"(/* Whether x * x is NaN or infinite. It looks at the bits, which also works under -ffast-math. */
$_inline int $_spoils_double(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  return (bits >> 52 & 0x7ffu) >= 0x5ffu;
}
)"},
    {"$_uniform(", R"(/* Between 0 and 1, from the high bits of a linear congruential generator. */
$_inline float $_uniform(uint64_t* state) {
  *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return ((float)(uint32_t)(*state >> 41) + 0.5f) / 8388608.0f;
}
)"},
    {"$_normal(", R"(/* By the method of Box and Muller. */
$_inline float $_normal(uint64_t* state) {
  const float radius = sqrtf(-2.0f * logf($_uniform(state)));
  return radius * cosf(6.28318531f * $_uniform(state));
}
)"},
});

/// The definitions of those that some code uses.
inline std::string helpers_for(std::string_view code) {
  std::string needed;
  for (const auto& helper : helpers | ranges::views::reverse) {
    if (code.find(helper.name) != std::string_view::npos || needed.find(helper.name) != std::string::npos)
      needed.insert(0, std::string{helper.definition} + '\n');
  }
  if (needed.empty()) return needed;
  return R"(#ifdef __GNUC__
#define $_inline static inline __attribute__((always_inline))
#else
#define $_inline static inline
#endif

)" + needed;
}

}  // namespace fulmen::detail::graph::c
