#pragma once

#include <torch/nn/module.h>

#include <fulmen/run/context.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen {
namespace detail {

/// Unlike `Module::to`, this leaves integer buffers alone.
void cast_module(torch::nn::Module& module, c10::ScalarType type);

/// Casts the module's floating tensors, for good, and those of each batch.
template <c10::ScalarType type, int bits>
struct TruePrecision {
  static constexpr c10::ScalarType compute_type = type;  ///< The type of matrix products.
  static constexpr int precision = bits;                 ///< Its bits.

  void convert_module(RunContext& /*run*/, torch::nn::Module& module) const { cast_module(module, type); }
  void convert_input(RunContext& /*run*/, auto& batch) const { cast_batch(batch, type); }
};

}  // namespace detail

/// Weights, batches and arithmetic in float64.
struct Fp64 : detail::TruePrecision<c10::kDouble, 64> {};

/// Weights, batches and arithmetic in bfloat16. It halves the memory, but small updates round away.
struct Bf16True : detail::TruePrecision<c10::kBFloat16, 16> {};

}  // namespace fulmen
