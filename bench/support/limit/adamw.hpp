#pragma once

#include <cmath>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "../workloads.hpp"
#include "vectors.hpp"

namespace bench::limit {

/// Weights, with a gradient and AdamW's moments.
struct Parameter {
  Index count;
  float* values;
  float* gradient;
  float* mean;
  float* square;
};

BENCH_VECTORIZED inline void adamw(const Parameter p, double step) {
  const auto decay = static_cast<float>(1 - (learning_rate * 1e-2));
  const auto rate = static_cast<float>(learning_rate / (1 - std::pow(0.9, step)));
  const auto unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(0.999, step)));
  Index i = 0;
#ifdef __x86_64__
  for (; i + lanes <= p.count; i += lanes) {
    const Floats g = load(p.gradient + i);
    const Floats m = (load(p.mean + i) * 0.9F) + (g * 0.1F);
    const Floats v = (load(p.square + i) * 0.999F) + (g * g * 0.001F);
    put(p.mean + i, m);
    put(p.square + i, v);
    put(p.values + i, (load(p.values + i) * decay) - (m * rate / ((_mm256_sqrt_ps(v) * unbias) + 1e-8F)));
  }
#endif
  for (; i < p.count; ++i) {
    p.mean[i] = (p.mean[i] * 0.9F) + (p.gradient[i] * 0.1F);
    p.square[i] = (p.square[i] * 0.999F) + (p.gradient[i] * p.gradient[i] * 0.001F);
    p.values[i] = (p.values[i] * decay) - (p.mean[i] * rate / ((std::sqrt(p.square[i]) * unbias) + 1e-8F));
  }
}

}  // namespace bench::limit
