#pragma once

// The four workloads of the comparison behind one module type, so that each contender is compiled once.
// comparison_peers.py and limit/ have the same networks.

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "workloads.hpp"

namespace bench {

inline constexpr std::int64_t vocabulary = 64;
inline constexpr std::int64_t context_length = 16;
inline constexpr double dropout_rate = 0.1;

inline Workload workload_named(const std::string& name) {
  if (name == "tiny") return tiny();
  if (name == "mlp") return mlp();
  if (name == "conv") {
    const Workload all = mlp();
    return {{}, 16, all.inputs.slice(0, 0, 8000).view({-1, 1, 28, 28}).clone(), all.labels.slice(0, 0, 8000).clone()};
  }
  if (name != "transformer") throw std::invalid_argument{"there is no workload " + name};
  torch::manual_seed(0);
  const auto tokens = torch::randint(vocabulary, {4000, context_length});
  return {{}, 8, tokens, tokens.roll(1, 1)};  // each position is to name the token before it
}

enum class Architecture : std::uint8_t { perceptron, convolutional, transformer };

inline Architecture architecture_for(const Workload& workload) {
  if (!workload.widths.empty()) return Architecture::perceptron;
  return workload.inputs.is_floating_point() ? Architecture::convolutional : Architecture::transformer;
}

struct Network : fulmen::Module {
  std::function<torch::Tensor(const torch::Tensor&, const torch::Tensor&)> loss;

  explicit Network(const Workload& workload) {
    torch::manual_seed(0);
    const Architecture architecture = architecture_for(workload);
    if (architecture == Architecture::perceptron) {
      loss = std::bind_front(&Perceptron::loss, add(std::make_shared<Perceptron>(workload)));
    } else if (architecture == Architecture::convolutional) {
      become_convolutional();
    } else {
      become_transformer();
    }
  }

  torch::Tensor training_step(const Batch& batch) {
    auto value = loss(std::get<0>(batch), std::get<1>(batch));
    log("train_loss", value);
    return value;
  }

  auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = learning_rate}}; }

 private:
  template <class Layer>
  Layer add(const Layer& layer) {
    register_module(std::to_string(children().size()), layer);
    return layer;
  }

  void become_convolutional() {
    using namespace torch::nn;
    auto layers =
        add(Sequential{Conv2d(1, 8, 3), BatchNorm2d(8), ReLU(), MaxPool2d(2), Conv2d(8, 16, 3), BatchNorm2d(16), ReLU(),
                       MaxPool2d(2), Flatten(), Dropout(dropout_rate), Linear(400, 10)});
    loss = [=](const torch::Tensor& images, const torch::Tensor& labels) mutable {
      return functional::cross_entropy(layers->forward(images), labels);
    };
  }

  /// One block, 32 wide with 4 heads.
  void become_transformer() {
    using namespace torch::nn;
    auto tokens = add(Embedding(vocabulary, 32));
    auto positions = add(Embedding(context_length, 32));
    auto first_norm = add(LayerNorm(LayerNormOptions{{32}}));
    auto qkv = add(Linear(32, 96));
    auto mix = add(Linear(32, 32));
    auto second_norm = add(LayerNorm(LayerNormOptions{{32}}));
    auto up = add(Linear(32, 128));
    auto down = add(Linear(128, 32));
    auto head = add(Linear(32, vocabulary));
    loss = [=](const torch::Tensor& text, const torch::Tensor& labels) mutable {
      auto x = tokens(text) + positions->weight;
      const auto parts = qkv(first_norm(x)).view({-1, context_length, 3, 4, 8}).permute({2, 0, 3, 1, 4}).unbind();
      x = x + mix(torch::scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2).flatten(2));
      x = x + down(torch::gelu(up(second_norm(x))));
      return functional::cross_entropy(head(x).flatten(0, 1), labels.flatten());
    };
  }
};

}  // namespace bench
