#pragma once

// What all three networks use. Data is a matrix with a row for each example, pixel or token.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "blas.hpp"
#include "store.hpp"

namespace bench::limit {

/// The rows of the workload that make a batch.
using Picked = std::span<const std::int64_t>;

class Linear {
 public:
  /// With several `channels`, its input is channels-last.
  explicit Linear(Store& store, Index channels = 1) : weight_{store.parameter(channels)}, bias_{store.parameter()} {}

  [[nodiscard]] Index inputs() const { return weight_.count / bias_.count; }
  [[nodiscard]] Index outputs() const { return bias_.count; }

  BENCH_VECTORIZED void forward(Index rows, const float* x, float* y) const {
    const Index width = outputs();
    Index c = 0;
    for (; c + lanes <= width; c += lanes) {
      const Floats bias = load(bias_.values + c);
      for (Index r = 0; r < rows; ++r) put(y + (r * width) + c, bias);
    }
    for (; c < width; ++c) {
      for (Index r = 0; r < rows; ++r) y[(r * width) + c] = bias_.values[c];
    }
    gemm(false, true, rows, width, inputs(), x, weight_.values, 1, y);
  }

  /// `dx` may be null, or `x` itself.
  BENCH_VECTORIZED void backward(Index rows, const float* x, const float* dy, float* dx) const {
    const Index width = outputs();
    Index c = 0;
    for (; c + lanes <= width; c += lanes) {
      Floats sum{};
      for (Index r = 0; r < rows; ++r) sum += load(dy + (r * width) + c);
      put(bias_.gradient + c, sum);
    }
    for (; c < width; ++c) {
      float sum = 0;
      for (Index r = 0; r < rows; ++r) sum += dy[(r * width) + c];
      bias_.gradient[c] = sum;
    }
    gemm(true, false, width, inputs(), rows, dy, x, 0, weight_.gradient);
    if (dx != nullptr) gemm(false, false, rows, inputs(), width, dy, weight_.values, 0, dx);
  }

 private:
  Parameter weight_;
  Parameter bias_;
};

/// In place, and times `scale`.
BENCH_VECTORIZED inline void softmax(float* row, Index count, float scale) {
  const Index whole = count - (count % lanes);
  Floats tops = all(std::numeric_limits<float>::lowest());
  for (Index i = 0; i < whole; i += lanes) tops = larger(tops, load(row + i));
  float top = largest(tops);
  for (Index i = whole; i < count; ++i) top = std::max(top, row[i]);
  Floats sums{};
  for (Index i = 0; i < whole; i += lanes) {
    const Floats powers = exp(load(row + i) - top);
    put(row + i, powers);
    sums += powers;
  }
  float sum = total(sums);
  for (Index i = whole; i < count; ++i) sum += row[i] = std::exp(row[i] - top);
  const float factor = scale / sum;
  for (Index i = 0; i < whole; i += lanes) put(row + i, load(row + i) * factor);
  for (Index i = whole; i < count; ++i) row[i] *= factor;
}

/// Turns logits into the gradient of the batch's mean cross-entropy. Each row of the workload has `length` labels.
BENCH_VECTORIZED inline void cross_entropy_gradient(float* logits, Index classes, const std::int64_t* labels,
                                                    Picked picked, Index length = 1) {
  const float share = 1 / static_cast<float>(std::ssize(picked) * length);
  for (const std::int64_t row : picked) {
    for (Index i = 0; i < length; ++i, logits += classes) {
      softmax(logits, classes, share);
      logits[labels[(row * length) + i]] -= share;
    }
  }
}

}  // namespace bench::limit
