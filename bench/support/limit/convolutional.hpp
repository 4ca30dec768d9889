#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "../networks.hpp"
#include "layers.hpp"

namespace bench::limit {

/// 3 by 3, on square channels-last images: a linear layer on their patches.
template <Index inputs, Index side>
class Convolution {
 public:
  static constexpr Index out_side = side - 2;

  Convolution(Store& store, Index batch_size)
      : linear_{store, inputs}, patches_{store.floats(batch_size * out_side * out_side * 3 * strip)} {}

  BENCH_VECTORIZED void forward(Index images, const float* x, float* y) const {
    float* patch = patches_;
    for (Index image = 0; image < images; ++image) {
      for (Index row = 0; row < out_side; ++row) {
        for (Index column = 0; column < out_side; ++column, patch += 3 * strip) {
          const float* corner = x + offset(image, row, column);
#pragma GCC unroll 3
          for (Index i = 0; i < 3; ++i)
            std::memcpy(patch + (i * strip), corner + offset(0, i, 0), sizeof(float) * strip);
        }
      }
    }
    linear_.forward(images * out_side * out_side, patches_, y);
  }

  /// `dx` is null for the first layer. For others `inputs` is a multiple of `lanes`.
  BENCH_VECTORIZED void backward(Index images, const float* dy, float* dx) const {
    linear_.backward(images * out_side * out_side, patches_, dy, dx == nullptr ? nullptr : patches_);
    if (dx == nullptr) return;
    std::fill_n(dx, offset(images, 0, 0), 0.F);
    const float* patch = patches_;
    for (Index image = 0; image < images; ++image) {
      for (Index row = 0; row < out_side; ++row) {
        for (Index column = 0; column < out_side; ++column, patch += 3 * strip) {
          for (Index i = 0; i < 3; ++i) add(dx + offset(image, row + i, column), patch + (i * strip), strip);
        }
      }
    }
  }

 private:
  static constexpr Index strip = 3 * inputs;  // one row of a patch

  static constexpr Index offset(Index image, Index row, Index column) {
    return ((((image * side) + row) * side) + column) * inputs;
  }

  Linear linear_;
  float* patches_;  // Backward overwrites them with their gradient.
};

/// Batch norm, ReLU and 2 by 2 max pooling in one, on `lanes` channels at a time.
template <Index channels, Index side>
class NormAndPool {
 public:
  static constexpr Index out_side = side / 2;

  NormAndPool(Store& store, Index batch_size)
      : weight_{store.parameter()},
        bias_{store.parameter()},
        running_mean_{store.buffer<float>()},
        running_variance_{store.buffer<float>()},
        batches_{store.buffer<std::int64_t>()},
        mean_{store.floats(channels)},
        inverse_deviation_{store.floats(channels)},
        winners_{store.floats(batch_size * out_side * out_side * channels)} {}

  BENCH_VECTORIZED void forward(Index images, const float* x, float* y) const {
    ++*batches_;
    for (Index c = 0; c < channels; c += lanes) {
      measure(images * side * side, x, c);
      const Floats scale = load(weight_.values + c) * load(inverse_deviation_ + c);
      const Floats shift = load(bias_.values + c) - (load(mean_ + c) * scale);
      for (Index window = 0; window < images * out_side * out_side; ++window) {
        const float* pixels = x + corner(window) + c;
        Floats best{};
        Floats winner = all(-1);  // none, if ReLU passes nothing
#pragma GCC unroll 4
        for (Index i = 0; i < 4; ++i) {
          const Floats value = (load(pixels + within(i)) * scale) + shift;
          winner = value > best ? all(static_cast<float>(i)) : winner;
          best = larger(value, best);
        }
        put(y + (window * channels) + c, best);
        put(winners_ + (window * channels) + c, winner);
      }
    }
  }

  /// Overwrites `x` with its gradient.
  BENCH_VECTORIZED void backward(Index images, float* x, const float* dy) const {
    const Index pixels = images * side * side;
    const Index windows = images * out_side * out_side;
    for (Index c = 0; c < channels; c += lanes) {
      const Floats mean = load(mean_ + c);
      const Floats inverse_deviation = load(inverse_deviation_ + c);
      Floats sum{};
      Floats product{};
      for (Index window = 0; window < windows; ++window) {
        Floats passed{};
        Floats won{};
#pragma GCC unroll 4
        for (Index i = 0; i < 4; ++i) {
          const Floats share = share_of(i, dy, (window * channels) + c);
          passed += share;
          won += share * (load(x + corner(window) + within(i) + c) - mean);
        }
        sum += passed;
        product += won;
      }
      put(bias_.gradient + c, sum);
      put(weight_.gradient + c, product * inverse_deviation);

      // Every pixel has moved the mean and the variance, and the winners have also been passed on.
      const Floats scale = load(weight_.values + c) * inverse_deviation;
      const Floats level = -scale * sum / static_cast<float>(pixels);
      const Floats slope = -scale * product * inverse_deviation * inverse_deviation / static_cast<float>(pixels);
      for (Index i = c; i < pixels * channels; i += channels) put(x + i, level + (slope * (load(x + i) - mean)));
      for (Index window = 0; window < windows; ++window) {
#pragma GCC unroll 4
        for (Index i = 0; i < 4; ++i) {
          float* pixel = x + corner(window) + within(i) + c;
          put(pixel, load(pixel) + (scale * share_of(i, dy, (window * channels) + c)));
        }
      }
    }
  }

 private:
  static constexpr Index corner(Index window) {
    const Index row = window / out_side;
    return ((((row / out_side * side) + (row % out_side * 2)) * side) + (window % out_side * 2)) * channels;
  }
  static constexpr Index within(Index pixel) { return ((pixel / 2 * side) + (pixel % 2)) * channels; }

  [[nodiscard]] BENCH_VECTORIZED Floats share_of(Index pixel, const float* dy, Index at) const {
    return load(winners_ + at) == static_cast<float>(pixel) ? load(dy + at) : Floats{};
  }

  BENCH_VECTORIZED void measure(Index pixels, const float* x, Index c) const {
    const auto count = static_cast<float>(pixels);
    Floats mean{};
    for (Index i = c; i < pixels * channels; i += channels) mean += load(x + i);
    mean /= count;
    Floats squares{};
    for (Index i = c; i < pixels * channels; i += channels) squares += (load(x + i) - mean) * (load(x + i) - mean);
    put(mean_ + c, mean);
    for (Index i = 0; i < lanes; ++i) inverse_deviation_[c + i] = 1 / std::sqrt((squares[i] / count) + 1e-5F);
    put(running_mean_ + c, (load(running_mean_ + c) * 0.9F) + (mean * 0.1F));
    put(running_variance_ + c, (load(running_variance_ + c) * 0.9F) + (squares / (count - 1) * 0.1F));
  }

  Parameter weight_;
  Parameter bias_;
  float* running_mean_;
  float* running_variance_;
  std::int64_t* batches_;
  float* mean_;
  float* inverse_deviation_;
  float* winners_;  // Which pixel of each window was passed on.
};

/// `Network`'s two convolutions, dropout and linear layer.
class Convolutional {
 public:
  Convolutional(Store& store, const Workload& workload)
      : inputs_{workload.inputs.const_data_ptr<float>()},
        labels_{workload.labels.const_data_ptr<std::int64_t>()},
        first_{store, workload.batch_size},
        first_pool_{store, workload.batch_size},
        second_{store, workload.batch_size},
        second_pool_{store, workload.batch_size},
        head_{store, 16},
        images_{store.floats(workload.batch_size * pixels)},
        first_maps_{store.floats(workload.batch_size * 26 * 26 * 8)},
        pooled_{store.floats(workload.batch_size * 13 * 13 * 8)},
        second_maps_{store.floats(workload.batch_size * 11 * 11 * 16)},
        features_{store.floats(workload.batch_size * head_.inputs())},
        mask_{store.floats(workload.batch_size * head_.inputs())},
        logits_{store.floats(workload.batch_size * head_.outputs())} {}

  /// Each activation is overwritten by its gradient once backward has no more use for it.
  BENCH_VECTORIZED void differentiate(Picked picked) {
    const Index rows = std::ssize(picked);
    for (float* to = images_; const std::int64_t row : picked) to = std::copy_n(inputs_ + (row * pixels), pixels, to);
    first_.forward(rows, images_, first_maps_);
    first_pool_.forward(rows, first_maps_, pooled_);
    second_.forward(rows, pooled_, second_maps_);
    second_pool_.forward(rows, second_maps_, features_);
    draw_mask(rows);
    apply_mask(rows);
    head_.forward(rows, features_, logits_);
    cross_entropy_gradient(logits_, head_.outputs(), labels_, picked);
    head_.backward(rows, features_, logits_, features_);
    apply_mask(rows);
    second_pool_.backward(rows, second_maps_, features_);
    second_.backward(rows, second_maps_, pooled_);
    first_pool_.backward(rows, first_maps_, pooled_);
    first_.backward(rows, first_maps_, nullptr);
  }

 private:
  static constexpr Index pixels = Index{28} * 28;

  void draw_mask(Index rows) {
    constexpr auto threshold = static_cast<std::uint64_t>(dropout_rate * 0x1p64);
    constexpr auto scale = static_cast<float>(1 / (1 - dropout_rate));
    for (Index i = 0; i < rows * head_.inputs(); ++i) {
      random_ = (random_ * 6364136223846793005U) + 1;  // the high bits of this generator are good
      mask_[i] = scale * static_cast<float>(random_ >= threshold);
    }
  }

  BENCH_VECTORIZED void apply_mask(Index rows) const {
    for (Index i = 0; i < rows * head_.inputs(); i += lanes) put(features_ + i, load(features_ + i) * load(mask_ + i));
  }

  const float* inputs_;
  const std::int64_t* labels_;
  Convolution<1, 28> first_;
  NormAndPool<8, 26> first_pool_;
  Convolution<8, 13> second_;
  NormAndPool<16, 11> second_pool_;
  Linear head_;
  float* images_;
  float* first_maps_;
  float* pooled_;
  float* second_maps_;
  float* features_;
  float* mask_;
  float* logits_;
  std::uint64_t random_ = 0;
};

}  // namespace bench::limit
