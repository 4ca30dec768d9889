#pragma once

// How fast a perceptron can be trained on LibTorch's BLAS: forward, backward and AdamW by hand, with no tensors.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <vector>

#include <dlfcn.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "workloads.hpp"

namespace bench::limit {

/// `c = op(a) op(b) + beta c`, for row-major matrices. `c` is `m` by `n`.
inline void gemm(bool turn_a, bool turn_b, int m, int n, int k, const float* a, const float* b, float beta, float* c) {
  using Sgemm = void(const char*, const char*, const int*, const int*, const int*, const float*, const float*,
                     const int*, const float*, const int*, const float*, float*, const int*);
  static auto* const sgemm = reinterpret_cast<Sgemm*>(dlsym(RTLD_DEFAULT, "sgemm_"));
  if (sgemm == nullptr) throw std::runtime_error{"this LibTorch does not expose its BLAS"};
  const float one = 1;
  sgemm(turn_b ? "T" : "N", turn_a ? "T" : "N", &n, &m, &k, &one, b, turn_b ? &k : &n, a, turn_a ? &m : &k, &beta, c,
        &n);
}

/// Weights, with a gradient and AdamW's moments.
struct Parameter {
  explicit Parameter(const torch::Tensor& tensor)
      : values{tensor.data_ptr<float>()}, rest{torch::zeros({3, tensor.numel()})} {}

  float* values;
  torch::Tensor rest;
  std::int64_t count = rest.size(1);
  float* gradient = rest.data_ptr<float>();
  float* mean = gradient + count;
  float* square = mean + count;
};

#ifdef __x86_64__
#define BENCH_VECTORIZED __attribute__((target("avx2,fma")))
#else
#define BENCH_VECTORIZED
#endif

BENCH_VECTORIZED inline void adamw(const Parameter& p, double step) {
  const auto decay = static_cast<float>(1 - (learning_rate * 1e-2));
  const auto rate = static_cast<float>(learning_rate / (1 - std::pow(0.9, step)));
  const auto unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(0.999, step)));
  std::int64_t i = 0;
#ifdef __x86_64__
  for (; i + 8 <= p.count; i += 8) {
    const __m256 g = _mm256_loadu_ps(p.gradient + i);
    const __m256 m = (_mm256_loadu_ps(p.mean + i) * 0.9F) + (g * 0.1F);
    const __m256 v = (_mm256_loadu_ps(p.square + i) * 0.999F) + (g * g * 0.001F);
    _mm256_storeu_ps(p.mean + i, m);
    _mm256_storeu_ps(p.square + i, v);
    const __m256 change = m * rate / ((_mm256_sqrt_ps(v) * unbias) + 1e-8F);
    _mm256_storeu_ps(p.values + i, (_mm256_loadu_ps(p.values + i) * decay) - change);
  }
#endif
  for (; i < p.count; ++i) {
    p.mean[i] = (p.mean[i] * 0.9F) + (p.gradient[i] * 0.1F);
    p.square[i] = (p.square[i] * 0.999F) + (p.gradient[i] * p.gradient[i] * 0.001F);
    p.values[i] = (p.values[i] * decay) - (p.mean[i] * rate / ((std::sqrt(p.square[i]) * unbias) + 1e-8F));
  }
}

/// Turns a row of logits into the gradient of the batch's mean cross-entropy.
inline void softmax_gradient(float* logits, int classes, std::int64_t label, int rows) {
  const float largest = *std::max_element(logits, logits + classes);
  float sum = 0;
  for (int i = 0; i < classes; ++i) sum += logits[i] = std::exp(logits[i] - largest);
  for (int i = 0; i < classes; ++i)
    logits[i] = ((logits[i] / sum) - (i == label ? 1.F : 0.F)) / static_cast<float>(rows);
}

/// One epoch on a `Perceptron`'s parameters, which come as weight, bias, weight, bias.
BENCH_VECTORIZED inline void train(const std::vector<torch::Tensor>& tensors, const Workload& workload) {
  const std::vector<Parameter> parameters(tensors.begin(), tensors.end());
  const std::vector<int> widths(workload.widths.begin(), workload.widths.end());
  const std::size_t layers = widths.size() - 1;
  std::vector<torch::Tensor> memory;  // for its alignment
  std::vector<float*> x;
  std::vector<float*> dx;
  for (const int width : widths) {
    for (auto* list : {&x, &dx}) {
      list->push_back(memory.emplace_back(torch::empty({workload.batch_size, width})).data_ptr<float>());
    }
  }
  const torch::Tensor order = torch::randperm(workload.inputs.size(0));
  const auto* inputs = workload.inputs.const_data_ptr<float>();
  const auto* labels = workload.labels.const_data_ptr<std::int64_t>();

  for (std::int64_t step = 0; step < workload.steps(); ++step) {
    const auto* picked = order.const_data_ptr<std::int64_t>() + (step * workload.batch_size);
    const auto rows = static_cast<int>(std::min(workload.batch_size, order.size(0) - (step * workload.batch_size)));
    for (std::ptrdiff_t r = 0; r < rows; ++r)
      std::copy_n(inputs + (picked[r] * widths[0]), widths[0], x[0] + (r * widths[0]));
    for (std::size_t l = 0; l < layers; ++l) {
      const int width = widths[l + 1];
      float* out = x[l + 1];
      for (std::ptrdiff_t r = 0; r < rows; ++r) std::copy_n(parameters[(2 * l) + 1].values, width, out + (r * width));
      gemm(false, true, rows, width, widths[l], x[l], parameters[2 * l].values, 1, out);
      if (l + 1 < layers)
        std::transform(out, out + (std::ptrdiff_t{rows} * width), out, [](float v) { return std::max(v, 0.F); });
    }
    for (std::ptrdiff_t r = 0; r < rows; ++r)
      softmax_gradient(x[layers] + (r * widths[layers]), widths[layers], labels[picked[r]], rows);
    for (std::size_t l = layers; l-- > 0;) {
      const int width = widths[l + 1];
      const float* from = l + 1 == layers ? x[layers] : dx[l + 1];
      float* bias = parameters[(2 * l) + 1].gradient;
      std::fill_n(bias, width, 0.F);
      for (std::ptrdiff_t r = 0; r < rows; ++r)
        std::transform(bias, bias + width, from + (r * width), bias, std::plus{});
      gemm(true, false, width, widths[l], rows, from, x[l], 0, parameters[2 * l].gradient);
      if (l == 0) break;
      gemm(false, false, rows, widths[l], width, from, parameters[2 * l].values, 0, dx[l]);
      std::transform(dx[l], dx[l] + (std::ptrdiff_t{rows} * widths[l]), x[l], dx[l],
                     [](float d, float v) { return v > 0 ? d : 0.F; });
    }
    for (const Parameter& parameter : parameters) adamw(parameter, static_cast<double>(step + 1));
  }
}

#undef BENCH_VECTORIZED

}  // namespace bench::limit
