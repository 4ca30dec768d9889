#pragma once

#include <c10/core/ScalarType.h>

namespace fulmen {

/// Computes in the types that the module and the data have, usually float32, and casts nothing.
struct Fp32 {
  static constexpr c10::ScalarType compute_type = c10::kFloat;  ///< The type of matrix products.
  static constexpr int precision = 32;                          ///< Its bits.
};

}  // namespace fulmen
