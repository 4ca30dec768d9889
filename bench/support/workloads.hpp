#pragma once

// The networks and data that the training benchmarks share: ReLU, cross-entropy, AdamW, float32, shuffled rows.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <tuple>
#include <vector>

#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "support/fashion_mnist.hpp"

namespace bench {

using Batch = std::tuple<torch::Tensor, torch::Tensor>;

inline constexpr double learning_rate = 1e-3;

struct Workload {
  std::vector<std::int64_t> widths;
  std::int64_t batch_size;
  torch::Tensor inputs;
  torch::Tensor labels;

  [[nodiscard]] fulmen::TensorLoader<Batch> loader() const {
    return fulmen::TensorLoader{Batch{inputs, labels}, {.batch_size = batch_size, .seed = 0, .shuffle = true}};
  }
  [[nodiscard]] std::int64_t steps() const { return (inputs.size(0) + batch_size - 1) / batch_size; }
};

inline Workload tiny() {
  torch::manual_seed(0);
  const auto inputs = torch::randn({60'000, 16});
  return {{16, 64, 64, 4}, 32, inputs, inputs.mm(torch::randn({16, 4})).argmax(1)};
}

inline Workload mlp() {
  const char* folder = std::getenv("FASHION_MNIST_DIR");
  if (folder == nullptr) throw std::runtime_error{"FASHION_MNIST_DIR is not set. Run this through ./dev bench."};
  const auto train = examples::load_fashion_mnist(folder).train;
  return {{784, 256, 128, 10}, 64, train.images, train.labels};
}

/// Every contender starts from the same weights and calls the same `loss`.
struct Perceptron : fulmen::Module {
  std::vector<torch::nn::Linear> layers;

  explicit Perceptron(const Workload& workload) {
    torch::manual_seed(0);
    for (std::size_t i = 1; i < workload.widths.size(); ++i) {
      layers.emplace_back(
          register_module(std::to_string(i), torch::nn::Linear(workload.widths[i - 1], workload.widths[i])));
    }
  }

  torch::Tensor loss(torch::Tensor x, const torch::Tensor& labels) {
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) x = layers[i](x).relu();
    return torch::nn::functional::cross_entropy(layers.back()(x), labels);
  }

  torch::Tensor training_step(const Batch& batch) {
    auto value = loss(std::get<0>(batch), std::get<1>(batch));
    log("train_loss", value);
    return value;
  }

  auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = learning_rate}}; }
};

/// One epoch as a careful LibTorch user writes it: `index_select` batches and `torch::optim::AdamW`.
template <class Model>
void hand_loop(Model& model, const Workload& workload, double clip = 0) {
  torch::optim::AdamW optimizer{model.parameters(), learning_rate};
  for (const auto& rows : torch::randperm(workload.inputs.size(0)).split(workload.batch_size)) {
    const auto loss = model.loss(workload.inputs.index_select(0, rows), workload.labels.index_select(0, rows));
    optimizer.zero_grad();
    loss.backward();
    if (clip > 0) torch::nn::utils::clip_grad_norm_(model.parameters(), clip);
    optimizer.step();
  }
}

}  // namespace bench
