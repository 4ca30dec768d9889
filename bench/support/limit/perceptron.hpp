#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "layers.hpp"

namespace bench::limit {

/// Linear layers with ReLU between them, whose widths there are multiples of `lanes`.
class Perceptron {
 public:
  Perceptron(Store& store, const Workload& workload)
      : inputs_{workload.inputs.const_data_ptr<float>()}, labels_{workload.labels.const_data_ptr<std::int64_t>()} {
    for (const Index width : workload.widths) {
      if (!x_.empty()) layers_.emplace_back(store);
      x_.push_back(store.floats(workload.batch_size * width));
      dx_.push_back(x_.size() == 1 ? nullptr : store.floats(workload.batch_size * width));
    }
    dx_.back() = x_.back();  // the logits become their own gradient
  }

  BENCH_VECTORIZED void differentiate(Picked picked) {
    const Index rows = std::ssize(picked);
    const Index width = layers_.front().inputs();
    for (float* to = x_.front(); const std::int64_t row : picked) to = std::copy_n(inputs_ + (row * width), width, to);
    for (std::size_t l = 0; l < layers_.size(); ++l) {
      if (l > 0) keep_where_positive(x_[l], x_[l], rows * layers_[l].inputs());
      layers_[l].forward(rows, x_[l], x_[l + 1]);
    }
    cross_entropy_gradient(x_.back(), layers_.back().outputs(), labels_, picked);
    for (std::size_t l = layers_.size(); l-- > 0;) {
      layers_[l].backward(rows, x_[l], dx_[l + 1], dx_[l]);
      if (l > 0) keep_where_positive(dx_[l], x_[l], rows * layers_[l].inputs());
    }
  }

 private:
  BENCH_VECTORIZED static void keep_where_positive(float* values, const float* x, Index count) {
    for (Index i = 0; i < count; i += lanes) put(values + i, load(x + i) > 0 ? load(values + i) : Floats{});
  }

  const float* inputs_;
  const std::int64_t* labels_;
  std::vector<Linear> layers_;
  std::vector<float*> x_;
  std::vector<float*> dx_;
};

}  // namespace bench::limit
