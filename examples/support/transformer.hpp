#pragma once

#include <cstdint>

#include <torch/torch.h>

namespace examples {

/// Causal self-attention, then a two-layer network, each on a normalized residual branch.
struct Block : torch::nn::Module {
  static constexpr std::int64_t heads = 4;
  torch::nn::LayerNorm before_attention{nullptr}, before_network{nullptr};
  torch::nn::Linear query_key_value{nullptr}, mix{nullptr}, widen{nullptr}, narrow{nullptr};

  explicit Block(std::int64_t width) {
    before_attention = register_module("before_attention", torch::nn::LayerNorm{torch::nn::LayerNormOptions{{width}}});
    query_key_value = register_module("query_key_value", torch::nn::Linear{width, 3 * width});
    mix = register_module("mix", torch::nn::Linear{width, width});
    before_network = register_module("before_network", torch::nn::LayerNorm{torch::nn::LayerNormOptions{{width}}});
    widen = register_module("widen", torch::nn::Linear{width, 4 * width});
    narrow = register_module("narrow", torch::nn::Linear{4 * width, width});
  }

  torch::Tensor forward(torch::Tensor x) {
    const auto parts =
        query_key_value(before_attention(x)).unflatten(2, {3, heads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const auto attended = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true);
    x = x + mix(attended.transpose(1, 2).flatten(2));
    return x + narrow(torch::gelu(widen(before_network(x))));
  }
};

/// From `[batch, time]` bytes to the `[batch, time, 256]` logits of each next byte.
struct Transformer : torch::nn::Module {
  torch::Tensor embedding, position, head;
  torch::nn::Sequential body = register_module("body", torch::nn::Sequential{});

  Transformer(std::int64_t context, std::int64_t layers, std::int64_t width) {
    embedding = register_parameter("embedding", torch::randn({256, width}) * 0.05);
    position = register_parameter("position", torch::randn({context, width}) * 0.05);
    head = register_parameter("head", embedding);  // tied: one tensor under two names
    for (std::int64_t layer = 0; layer < layers; ++layer) body->push_back(Block{width});
    body->push_back(torch::nn::LayerNorm{torch::nn::LayerNormOptions{{width}}});
  }

  torch::Tensor forward(const torch::Tensor& bytes) {
    return torch::linear(body->forward(torch::embedding(embedding, bytes) + position.slice(0, 0, bytes.size(1))), head);
  }
};

}  // namespace examples
