#pragma once

#include <stdexcept>

#include <dlfcn.h>

#include "vectors.hpp"

namespace bench::limit {

/// `c = op(a) op(b) + beta c`, for row-major matrices. `c` has so many `rows` and `columns`.
inline void gemm(bool turn_a, bool turn_b, Index rows, Index columns, Index depth, const float* a, const float* b,
                 float beta, float* c) {
  using Sgemm = void(const char*, const char*, const int*, const int*, const int*, const float*, const float*,
                     const int*, const float*, const int*, const float*, float*, const int*);
  static auto* const sgemm = reinterpret_cast<Sgemm*>(dlsym(RTLD_DEFAULT, "sgemm_"));
  if (sgemm == nullptr) throw std::runtime_error{"this LibTorch does not expose its BLAS"};
  const auto m = static_cast<int>(rows);
  const auto n = static_cast<int>(columns);
  const auto k = static_cast<int>(depth);
  const float one = 1;
  sgemm(turn_b ? "T" : "N", turn_a ? "T" : "N", &n, &m, &k, &one, b, turn_b ? &k : &n, a, turn_a ? &m : &k, &beta, c,
        &n);
}

}  // namespace bench::limit
