#pragma once

#include <fulmen/run/context.hpp>
#include <fulmen/tensor/autocast.hpp>

namespace fulmen {

/// Matrix products in bfloat16 over float32 weights. They need no loss scaling, since bfloat16 has float32's range.
struct Bf16Mixed {
  static constexpr c10::ScalarType compute_type = c10::kBFloat16;  ///< The type of matrix products.
  static constexpr int precision = 16;                             ///< Its bits.

  /// The scope of every step.
  Autocast forward_context(const RunContext& run) const { return {run.device(), compute_type}; }
};

}  // namespace fulmen
