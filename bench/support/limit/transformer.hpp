#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "attention.hpp"
#include "layers.hpp"

namespace bench::limit {

template <Index width>
class LayerNorm {
 public:
  LayerNorm(Store& store, Index most_rows)
      : weight_{store.parameter()},
        bias_{store.parameter()},
        normalized_{store.floats(most_rows * width)},
        inverse_deviation_{store.floats(most_rows)} {}

  BENCH_VECTORIZED void forward(Index rows, const float* x, float* y) const {
    for (Index r = 0; r < rows; ++r, x += width, y += width) {
      Floats sums{};
      for (Index c = 0; c < width; c += lanes) sums += load(x + c);
      const float mean = total(sums) / width;
      Floats squares{};
      for (Index c = 0; c < width; c += lanes) squares += (load(x + c) - mean) * (load(x + c) - mean);
      const float inverse_deviation = inverse_deviation_[r] = 1 / std::sqrt((total(squares) / width) + 1e-5F);
      for (Index c = 0; c < width; c += lanes) {
        const Floats normalized = (load(x + c) - mean) * inverse_deviation;
        put(normalized_ + (r * width) + c, normalized);
        put(y + c, (normalized * load(weight_.values + c)) + load(bias_.values + c));
      }
    }
  }

  /// Adds to `dx`, as a residual connection needs.
  BENCH_VECTORIZED void backward(Index rows, const float* dy, float* dx) const {
    std::fill_n(weight_.gradient, width, 0.F);
    std::fill_n(bias_.gradient, width, 0.F);
    const float* normalized = normalized_;
    for (Index r = 0; r < rows; ++r, dy += width, dx += width, normalized += width) {
      add(bias_.gradient, dy, width);
      Floats sums{};
      Floats products{};
      for (Index c = 0; c < width; c += lanes) {
        const Floats product = load(dy + c) * load(normalized + c);
        put(weight_.gradient + c, load(weight_.gradient + c) + product);
        sums += load(dy + c) * load(weight_.values + c);
        products += product * load(weight_.values + c);
      }
      const float level = total(sums) / width;
      const float slope = total(products) / width;
      for (Index c = 0; c < width; c += lanes) {
        const Floats centred = (load(dy + c) * load(weight_.values + c)) - level - (slope * load(normalized + c));
        put(dx + c, load(dx + c) + (centred * inverse_deviation_[r]));
      }
    }
  }

 private:
  Parameter weight_;
  Parameter bias_;
  float* normalized_;
  float* inverse_deviation_;
};

/// In place, noting each derivative. The error function is Abramowitz and Stegun's 7.1.26, which is good to 2e-7.
BENCH_VECTORIZED inline void gelu(float* values, float* slopes, Index count) {
  for (Index i = 0; i < count; i += lanes) {
    const Floats x = load(values + i);
    const Floats bell = exp(x * x * -0.5F);
    const Floats t = 1 / (1 + (larger(x, -x) * (0.3275911F * 0.707106781F)));
    Floats series = (t * 1.061405429F) - 1.453152027F;
    series = (series * t) + 1.421413741F;
    series = (series * t) - 0.284496736F;
    series = (series * t) + 0.254829592F;
    const Floats tail = series * t * bell * 0.5F;
    const Floats below = x > 0 ? 1 - tail : tail;
    put(values + i, x * below);
    put(slopes + i, below + (x * bell * 0.398942280F));
  }
}

/// `Network`'s embeddings, block and head.
class Transformer {
 public:
  Transformer(Store& store, const Workload& workload)
      : text_{workload.inputs.const_data_ptr<std::int64_t>()},
        labels_{workload.labels.const_data_ptr<std::int64_t>()},
        most_rows_{workload.batch_size * context_length},
        tokens_{store.parameter()},
        positions_{store.parameter()},
        first_norm_{store, most_rows_},
        project_{store},
        attention_{store, workload.batch_size},
        mix_{store},
        second_norm_{store, most_rows_},
        up_{store},
        down_{store},
        head_{store},
        stream_{store.floats(most_rows_ * width)},
        branch_{store.floats(most_rows_ * width)},
        first_normed_{store.floats(most_rows_ * width)},
        qkv_{store.floats(most_rows_ * project_.outputs())},
        qkv_gradient_{store.floats(most_rows_ * project_.outputs())},
        attended_{store.floats(most_rows_ * width)},
        second_normed_{store.floats(most_rows_ * width)},
        hidden_{store.floats(most_rows_ * up_.outputs())},
        slopes_{store.floats(most_rows_ * up_.outputs())},
        logits_{store.floats(most_rows_ * vocabulary)} {}

  BENCH_VECTORIZED void differentiate(Picked picked) {
    forward(picked);
    cross_entropy_gradient(logits_, vocabulary, labels_, picked, context_length);
    backward(picked);
  }

 private:
  static constexpr Index width = 32;

  BENCH_VECTORIZED void forward(Picked picked) {
    const Index rows = std::ssize(picked) * context_length;
    for (float* to = stream_; const std::int64_t row : picked) {
      for (Index i = 0; i < context_length; ++i, to += width) {
        std::copy_n(tokens_.values + (text_[(row * context_length) + i] * width), width, to);
        add(to, positions_.values + (i * width), width);
      }
    }
    first_norm_.forward(rows, stream_, first_normed_);
    project_.forward(rows, first_normed_, qkv_);
    attention_.forward(std::ssize(picked), qkv_, attended_);
    mix_.forward(rows, attended_, branch_);
    add(stream_, branch_, rows * width);
    second_norm_.forward(rows, stream_, second_normed_);
    up_.forward(rows, second_normed_, hidden_);
    gelu(hidden_, slopes_, rows * up_.outputs());
    down_.forward(rows, hidden_, branch_);
    add(stream_, branch_, rows * width);
    head_.forward(rows, stream_, logits_);
  }

  /// The stream, the branch and the hidden layer now hold gradients.
  BENCH_VECTORIZED void backward(Picked picked) {
    const Index rows = std::ssize(picked) * context_length;
    head_.backward(rows, stream_, logits_, stream_);
    down_.backward(rows, hidden_, stream_, hidden_);
    for (Index i = 0; i < rows * up_.outputs(); i += lanes) put(hidden_ + i, load(hidden_ + i) * load(slopes_ + i));
    up_.backward(rows, second_normed_, hidden_, branch_);
    second_norm_.backward(rows, branch_, stream_);
    mix_.backward(rows, attended_, stream_, branch_);
    attention_.backward(std::ssize(picked), qkv_, branch_, qkv_gradient_);
    project_.backward(rows, first_normed_, qkv_gradient_, branch_);
    first_norm_.backward(rows, branch_, stream_);
    std::fill_n(tokens_.gradient, tokens_.count, 0.F);
    std::fill_n(positions_.gradient, positions_.count, 0.F);
    for (const float* from = stream_; const std::int64_t row : picked) {
      for (Index i = 0; i < context_length; ++i, from += width) {
        add(tokens_.gradient + (text_[(row * context_length) + i] * width), from, width);
        add(positions_.gradient + (i * width), from, width);
      }
    }
  }

  const std::int64_t* text_;
  const std::int64_t* labels_;
  Index most_rows_;
  Parameter tokens_;
  Parameter positions_;
  LayerNorm<width> first_norm_;
  Linear project_;
  Attention<width> attention_;
  Linear mix_;
  LayerNorm<width> second_norm_;
  Linear up_;
  Linear down_;
  Linear head_;
  float* stream_;
  float* branch_;
  float* first_normed_;
  float* qkv_;
  float* qkv_gradient_;
  float* attended_;
  float* second_normed_;
  float* hidden_;
  float* slopes_;
  float* logits_;
};

}  // namespace bench::limit
