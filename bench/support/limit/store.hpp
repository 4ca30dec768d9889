#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "adamw.hpp"

namespace bench::limit {

/// The memory of a network, which takes the module's parameters and buffers in the order of their registration.
class Store {
 public:
  explicit Store(const torch::nn::Module& module) : tensors_{module.parameters()}, buffers_{module.buffers()} {}

  /// Zeros, aligned as LibTorch's own are.
  float* floats(Index count) { return memory_.emplace_back(torch::zeros({count})).data_ptr<float>(); }

  /// The next parameter. Each of its rows holds `channels` planes, which are interleaved to suit channels-last data.
  Parameter parameter(Index channels = 1) {
    const torch::Tensor& tensor = tensors_.at(parameters_.size());
    const torch::Tensor view = tensor.view({tensor.size(0), channels, -1}).transpose(1, 2);
    auto* values = working_copies_.emplace_back(view, view.contiguous()).second.data_ptr<float>();
    const Index count = tensor.numel();
    parameters_.push_back({count, values, floats(count), floats(count), floats(count)});
    return parameters_.back();
  }

  /// The next buffer, in place.
  template <class T>
  T* buffer() {
    return buffers_.at(buffers_taken_++).data_ptr<T>();
  }

  void update() {
    ++step_;
    for (const Parameter& parameter : parameters_) adamw(parameter, static_cast<double>(step_));
  }

  /// Gives the module the trained weights.
  void write_back() const {
    for (const auto& [view, copy] : working_copies_) view.copy_(copy);
  }

 private:
  std::vector<torch::Tensor> tensors_;
  std::vector<torch::Tensor> buffers_;
  std::vector<torch::Tensor> memory_;
  std::vector<std::pair<torch::Tensor, torch::Tensor>> working_copies_;
  std::vector<Parameter> parameters_;
  std::size_t buffers_taken_ = 0;
  std::int64_t step_ = 0;
};

}  // namespace bench::limit
