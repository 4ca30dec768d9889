#pragma once

#include <torch/torch.h>

using Batch = std::tuple<torch::Tensor, torch::Tensor>;

/// The model that both programs train.
template <class Base = torch::nn::Module>
struct Network : Base {
  torch::nn::Linear hidden = this->register_module("hidden", torch::nn::Linear(16, 64));
  torch::nn::Linear head = this->register_module("head", torch::nn::Linear(64, 4));

  torch::Tensor loss(const Batch& batch) {
    const auto& [inputs, labels] = batch;
    return torch::nn::functional::cross_entropy(head(hidden(inputs).relu()), labels);
  }
};

inline Batch make_data() {
  const auto inputs = torch::randn({1024, 16});
  return {inputs, inputs.narrow(1, 0, 4).argmax(1)};
}
