#pragma once

// The networks of the comparison. Each function gives a module its layers and returns the loss, so that one module
// type serves them all. peers/ has the same networks, and finds their weights by these names.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numbers>
#include <string>
#include <vector>

#include <torch/torch.h>

namespace bench::networks {

namespace nn = torch::nn;
using nn::functional::cross_entropy;
using torch::Tensor;
using Loss = std::function<Tensor(const Tensor& inputs, const Tensor& labels)>;
using Widths = std::vector<std::int64_t>;
using Activation = Tensor (*)(const Tensor&);

inline constexpr std::int64_t vocabulary = 64;
inline constexpr std::int64_t context_length = 16;
inline constexpr std::int64_t action_size = 6;

inline Tensor exact_gelu(const Tensor& x) { return torch::gelu(x); }

template <class Layer>
Layer add(nn::Module& module, const std::string& name, const Layer& layer) {
  return module.register_module(name, layer);
}

/// Linear layers with an activation between them.
inline auto stack(nn::Module& module, const std::string& name, const Widths& widths, Activation activation) {
  std::vector<nn::Linear> layers;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    layers.push_back(add(module, name + std::to_string(i), nn::Linear(widths[i], widths[i + 1])));
  }
  return [=](Tensor x) mutable {
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) x = activation(layers[i](x));
    return layers.back()(x);
  };
}

template <Activation Between>
Loss perceptron(nn::Module& module, const Widths& widths) {
  auto layers = stack(module, "layer", widths, Between);
  return [=](const Tensor& inputs, const Tensor& labels) mutable { return cross_entropy(layers(inputs), labels); };
}

inline Loss convolutional(nn::Module& module, const Widths& /*widths*/) {
  auto first = add(module, "conv0", nn::Conv2d(1, 8, 3));
  auto first_norm = add(module, "norm0", nn::BatchNorm2d(8));
  auto second = add(module, "conv1", nn::Conv2d(8, 16, 3));
  auto second_norm = add(module, "norm1", nn::BatchNorm2d(16));
  auto dropout = add(module, "dropout", nn::Dropout(0.1));
  auto head = add(module, "head", nn::Linear(400, 10));
  return [=](const Tensor& images, const Tensor& labels) mutable {
    auto x = torch::max_pool2d(first_norm(first(images)).relu(), 2);
    x = torch::max_pool2d(second_norm(second(x)).relu(), 2);
    return cross_entropy(head(dropout(x.flatten(1))), labels);
  };
}

/// One block, 32 wide with 4 heads.
inline Loss transformer(nn::Module& module, const Widths& /*widths*/) {
  auto tokens = add(module, "tokens", nn::Embedding(vocabulary, 32));
  auto positions = add(module, "positions", nn::Embedding(context_length, 32));
  auto first_norm = add(module, "norm0", nn::LayerNorm(nn::LayerNormOptions{{32}}));
  auto qkv = add(module, "qkv", nn::Linear(32, 96));
  auto mix = add(module, "mix", nn::Linear(32, 32));
  auto second_norm = add(module, "norm1", nn::LayerNorm(nn::LayerNormOptions{{32}}));
  auto up = add(module, "up", nn::Linear(32, 128));
  auto down = add(module, "down", nn::Linear(128, 32));
  auto head = add(module, "head", nn::Linear(32, vocabulary));
  return [=](const Tensor& text, const Tensor& labels) mutable {
    auto x = tokens(text) + positions->weight;
    const auto parts = qkv(first_norm(x)).view({-1, context_length, 3, 4, 8}).permute({2, 0, 3, 1, 4}).unbind();
    x = x + mix(torch::scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2).flatten(2));
    x = x + down(torch::gelu(up(second_norm(x))));
    return cross_entropy(head(x).flatten(0, 1), labels.flatten());
  };
}

/// Two residual blocks, 64 wide, each with a layer norm and a SiLU gate.
inline Loss gated(nn::Module& module, const Widths& /*widths*/) {
  const auto block = [&](const std::string& index) {
    auto norm = add(module, "norm" + index, nn::LayerNorm(nn::LayerNormOptions{{64}}));
    auto gate = add(module, "gate" + index, nn::Linear(64, 128));
    auto up = add(module, "up" + index, nn::Linear(64, 128));
    auto down = add(module, "down" + index, nn::Linear(128, 64));
    return [=](const Tensor& x) mutable {
      const auto normalised = norm(x);
      const auto opening = torch::silu(gate(normalised));
      return x + down(opening * up(normalised));
    };
  };
  auto stem = add(module, "stem", nn::Linear(32, 64));
  auto first = block("0");
  auto second = block("1");
  auto head = add(module, "head", nn::Linear(64, 10));
  return [=](const Tensor& inputs, const Tensor& labels) mutable {
    return cross_entropy(head(second(first(stem(inputs)))), labels);
  };
}

inline Tensor gaussian_log_probability(const Tensor& standardised, const Tensor& log_std) {
  return (-0.5 * standardised.square() - log_std - 0.5 * std::log(2 * std::numbers::pi)).sum(1);
}

/// PPO's loss. A row of the rollout is an action, its old log-probability, its advantage and the return.
inline Loss clipped_policy(nn::Module& module, Widths widths, Activation activation) {
  const std::int64_t actions = widths.back();
  auto actor = stack(module, "actor", widths, activation);
  widths.back() = 1;
  auto critic = stack(module, "critic", widths, activation);
  const auto log_std = module.register_parameter("log_std", torch::zeros(actions));
  return [=](const Tensor& states, const Tensor& rollout) mutable {
    const auto error = rollout.narrow(1, 0, actions) - actor(states);
    const auto log_probability = gaussian_log_probability(error / log_std.exp(), log_std);
    const auto ratio = (log_probability - rollout.select(1, actions)).exp();
    const auto advantage = rollout.select(1, actions + 1);
    const auto gain = torch::minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean();
    const auto value_loss = torch::mse_loss(critic(states).squeeze(1), rollout.select(1, actions + 2));
    const auto entropy = (log_std + 0.5 * std::log(2 * std::numbers::pi * std::numbers::e)).sum();
    return 0.5 * value_loss - gain - 0.01 * entropy;
  };
}

inline Loss policy(nn::Module& module, const Widths& /*widths*/) {
  return clipped_policy(module, {17, 64, 64, action_size}, torch::tanh);
}

/// A GRU, 32 wide, that classifies a sequence.
inline Loss recurrent(nn::Module& module, const Widths& /*widths*/) {
  auto cell = add(module, "cell", nn::GRUCell(8, 32));
  auto head = add(module, "head", nn::Linear(32, 4));
  return [=](const Tensor& sequences, const Tensor& labels) mutable {
    auto hidden = torch::zeros({sequences.size(0), 32});
    for (const auto& x : sequences.unbind(1)) hidden = cell(x, hidden);
    return cross_entropy(head(hidden), labels);
  };
}

/// Poisson's equation in the plane. A row of what is known is the solution and its Laplacian.
inline Loss physics_informed(nn::Module& module, const Widths& /*widths*/) {
  auto field = stack(module, "layer", {2, 32, 32, 32, 1}, torch::tanh);
  return [=](const Tensor& inputs, const Tensor& known) mutable {
    const auto points = inputs.detach().requires_grad_();
    const auto gradient = [&](const Tensor& values) {
      return torch::autograd::grad({values.sum()}, {points}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
    };
    const auto u = field(points).squeeze(1);
    const auto slope = gradient(u);
    const auto u_xx = gradient(slope.select(1, 0)).select(1, 0);
    const auto u_yy = gradient(slope.select(1, 1)).select(1, 1);
    return torch::mse_loss(u, known.select(1, 0)) + torch::mse_loss(u_xx + u_yy, known.select(1, 1));
  };
}

}  // namespace bench::networks
