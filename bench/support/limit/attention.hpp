#pragma once

#include <array>
#include <cstddef>

#include "../networks.hpp"
#include "layers.hpp"

namespace bench::limit {

/// Self-attention whose heads are `lanes` wide. Its products are too small to be worth a call of BLAS. A row of `qkv`
/// holds a token's queries, keys and values.
template <Index width>
class Attention {
 public:
  Attention(Store& store, Index batch_size) : weights_{store.floats(batch_size * width / lanes * length * length)} {}

  BENCH_VECTORIZED void forward(Index sequences, const float* qkv, float* y) const {
    float* weights = weights_;
    for (Index first = 0; first < sequences * length; first += length) {
      for (Index head = 0; head < width; head += lanes, weights += length * length) {
        const float* q = qkv + (first * stride) + head;
        dot_all_pairs(q, stride, q + width, scale, weights);
        for (Index i = 0; i < length; ++i) softmax(weights + (i * length), length, 1);
        for (Index i = 0; i < length; ++i) {
          put(y + ((first + i) * width) + head, mix<length>(weights + (i * length), 1, q + (2 * width), stride));
        }
      }
    }
  }

  BENCH_VECTORIZED void backward(Index sequences, const float* qkv, const float* dy, float* dqkv) const {
    const float* weights = weights_;
    std::array<float, length * length> scores{};  // their gradient
    for (Index first = 0; first < sequences * length; first += length) {
      for (Index head = 0; head < width; head += lanes, weights += length * length) {
        const float* q = qkv + (first * stride) + head;
        const float* from = dy + (first * width) + head;
        dot_all_pairs(from, width, q + (2 * width), scale, scores.data());
        for (Index i = 0; i < length * length; i += length) through_softmax(weights + i, scores.data() + i);
        for (Index i = 0; i < length; ++i) {
          float* dq = dqkv + ((first + i) * stride) + head;
          put(dq, mix<length>(scores.data() + (i * length), 1, q + width, stride));
          put(dq + width, mix<length>(scores.data() + i, length, q, stride));
          put(dq + (2 * width), mix<length>(weights + i, length, from, width));
        }
      }
    }
  }

 private:
  static constexpr Index length = context_length;
  static constexpr Index stride = 3 * width;
  static constexpr float scale = 0.353553391F;  // 1 / sqrt(lanes)

  /// The sum of `count` rows, each times its factor.
  template <Index count>
  BENCH_VECTORIZED static Floats mix(const float* factors, Index factor_stride, const float* rows, Index row_stride) {
    Floats sum{};
#pragma GCC unroll 16
    for (Index i = 0; i < count; ++i) sum += factors[i * factor_stride] * load(rows + (i * row_stride));
    return sum;
  }

  /// `out[i][j] = factor * a[i] . b[j]`, where `b` lies in `qkv`.
  BENCH_VECTORIZED static void dot_all_pairs(const float* a, Index a_stride, const float* b, float factor, float* out) {
    std::array<float, lanes * length> turned{};
    for (Index j = 0; j < length; ++j) {
      for (Index d = 0; d < lanes; ++d) turned[static_cast<std::size_t>((d * length) + j)] = b[(j * stride) + d];
    }
    for (Index i = 0; i < length; ++i) {
      for (Index j = 0; j < length; j += lanes) {
        put(out + (i * length) + j, factor * mix<lanes>(a + (i * a_stride), 1, turned.data() + j, length));
      }
    }
  }

  BENCH_VECTORIZED static void through_softmax(const float* weights, float* gradient) {
    Floats products{};
    for (Index j = 0; j < length; j += lanes) products += load(weights + j) * load(gradient + j);
    const float mean = total(products);
    for (Index j = 0; j < length; j += lanes) put(gradient + j, load(weights + j) * (load(gradient + j) - mean));
  }

  float* weights_;
};

}  // namespace bench::limit
