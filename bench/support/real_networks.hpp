#pragma once

// Twelve networks of the kinds and sizes that people train, in the manner of networks.hpp.

#include <cstdint>
#include <numbers>
#include <string>
#include <vector>

#include <torch/torch.h>

#include "networks.hpp"

namespace bench::networks {

inline constexpr std::int64_t joints = 12;
inline constexpr std::int64_t gpt_context = 64;
inline constexpr std::int64_t atoms = 21;

inline Tensor plain_elu(const Tensor& x) { return torch::elu(x); }
inline Tensor fast_sine(const Tensor& x) { return (x * 3).sin(); }
inline std::string numbered(const std::string& name, std::int64_t number) { return name + std::to_string(number); }

inline nn::Conv2dOptions same_size(std::int64_t in, std::int64_t out, std::int64_t side = 3) {
  return nn::Conv2dOptions{in, out, side}.padding(side / 2);
}

/// A convolution and its batch norm.
inline auto normed(nn::Module& module, const std::string& name, nn::Conv2dOptions options) {
  auto convolution = add(module, name, nn::Conv2d(options.bias(false)));
  auto norm = add(module, name + "norm", nn::BatchNorm2d(options.out_channels()));
  return [=](const Tensor& x) mutable { return norm(convolution(x)); };
}

inline Loss legged_robot(nn::Module& module, const Widths& /*widths*/) {
  return clipped_policy(module, {48, 512, 256, 128, joints}, plain_elu);
}

/// The scores of the moves on a board of 9 by 9, and the position's value.
inline auto residual_tower(nn::Module& module) {
  auto stem = normed(module, "stem", same_size(8, 64));
  std::vector<decltype(stem)> layers;
  layers.reserve(8);
  for (std::int64_t i = 0; i < 8; ++i) layers.push_back(normed(module, numbered("conv", i), same_size(64, 64)));
  auto neck = normed(module, "neck", same_size(64, 2, 1));
  auto moves = add(module, "moves", nn::Linear(162, 81));
  auto value = add(module, "value", nn::Linear(162, 1));
  return [=](const Tensor& boards) mutable {
    Tensor x = stem(boards).relu();
    for (std::size_t i = 0; i < layers.size(); i += 2) x = (x + layers[i + 1](layers[i](x).relu())).relu();
    x = neck(x).relu().flatten(1);
    return std::vector{moves(x), value(x).tanh()};
  };
}

inline Loss tower(nn::Module& module, const Widths& /*widths*/) {
  return [network = residual_tower(module)](const Tensor& boards, const Tensor& moves) mutable {
    const std::vector<Tensor> heads = network(boards);
    return cross_entropy(heads[0], moves) + (heads[1] - 0.5).square().mean();
  };
}

/// A row of what is known is an action and its worth.
inline Loss atari(nn::Module& module, const Widths& /*widths*/) {
  auto first = add(module, "conv0", nn::Conv2d(nn::Conv2dOptions{4, 32, 8}.stride(4)));
  auto second = add(module, "conv1", nn::Conv2d(nn::Conv2dOptions{32, 64, 4}.stride(2)));
  auto third = add(module, "conv2", nn::Conv2d(64, 64, 3));
  auto head = stack(module, "head", {3136, 512, 6}, torch::relu);
  return [=](const Tensor& frames, const Tensor& known) mutable {
    const Tensor worths = head(third(second(first(frames).relu()).relu()).relu().flatten(1));
    return torch::smooth_l1_loss(worths.gather(1, known.narrow(1, 0, 1).to(torch::kLong)), known.narrow(1, 1, 1));
  };
}

inline Loss lstm(nn::Module& module, const Widths& /*widths*/) {
  auto memory = add(module, "lstm", nn::LSTM(nn::LSTMOptions{32, 128}.batch_first(true)));
  auto head = add(module, "head", nn::Linear(128, 8));
  return [=](const Tensor& sequences, const Tensor& actions) mutable {
    return cross_entropy(head(std::get<0>(memory(sequences))).flatten(0, 1), actions.flatten());
  };
}

/// Four blocks, 128 wide with 4 heads.
inline Loss gpt(nn::Module& module, const Widths& /*widths*/) {
  const auto norm = [&](const std::string& name) {
    return add(module, name, nn::LayerNorm(nn::LayerNormOptions{{128}}));
  };
  auto dropout = add(module, "dropout", nn::Dropout(0.1));
  const auto block = [&](std::int64_t i) {
    auto first_norm = norm(numbered("before", i));
    auto qkv = add(module, numbered("qkv", i), nn::Linear(128, 384));
    auto mix = add(module, numbered("mix", i), nn::Linear(128, 128));
    auto second_norm = norm(numbered("between", i));
    auto up = add(module, numbered("up", i), nn::Linear(128, 512));
    auto down = add(module, numbered("down", i), nn::Linear(512, 128));
    return [=](Tensor x) mutable {
      const auto parts = qkv(first_norm(x)).view({-1, gpt_context, 3, 4, 32}).permute({2, 0, 3, 1, 4}).unbind();
      const Tensor mixed = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {},
                                                               dropout->is_training() ? 0.1 : 0, /*is_causal=*/true);
      x = x + dropout(mix(mixed.transpose(1, 2).flatten(2)));
      return x + dropout(down(torch::gelu(up(second_norm(x)))));
    };
  };
  auto tokens = add(module, "tokens", nn::Embedding(vocabulary, 128));
  auto positions = add(module, "positions", nn::Embedding(gpt_context, 128));
  std::vector blocks{block(0), block(1), block(2), block(3)};
  auto last_norm = norm("after");
  auto head = add(module, "head", nn::Linear(128, vocabulary));
  return [=](const Tensor& text, const Tensor& labels) mutable {
    Tensor x = dropout(tokens(text) + positions->weight);
    for (auto& each : blocks) x = each(x);
    return cross_entropy(head(last_norm(x)).flatten(0, 1), labels.flatten());
  };
}

inline Loss unet(nn::Module& module, const Widths& /*widths*/) {
  const auto layer = [&](std::int64_t i, std::int64_t in, std::int64_t out) {
    auto convolution = add(module, numbered("conv", i), nn::Conv2d(same_size(in, out)));
    auto norm = add(module, numbered("norm", i), nn::GroupNorm(8, out));
    return [=](const Tensor& x) mutable { return torch::silu(norm(convolution(x))); };
  };
  std::vector layers{layer(0, 3, 16),  layer(1, 16, 16), layer(2, 16, 32), layer(3, 32, 32),
                     layer(4, 32, 64), layer(5, 64, 64), layer(6, 96, 32), layer(7, 48, 16)};
  auto head = add(module, "head", nn::Conv2d(16, 3, 1));
  const auto joined = [](const Tensor& coarse, const Tensor& fine) {
    return torch::cat({torch::upsample_nearest2d(coarse, {fine.size(2), fine.size(3)}), fine}, 1);
  };
  return [=](const Tensor& images, const Tensor& clean) mutable {
    const Tensor fine = layers[1](layers[0](images));
    const Tensor middle = layers[3](layers[2](torch::max_pool2d(fine, 2)));
    const Tensor coarse = layers[5](layers[4](torch::max_pool2d(middle, 2)));
    return torch::mse_loss(head(layers[7](joined(layers[6](joined(coarse, middle)), fine))), clean);
  };
}

/// Each atom of a molecule hears from all the others, twice. It learns forces, which are gradients of its energy.
inline Loss potential(nn::Module& module, const Widths& widths) {
  const Tensor molecule = torch::arange(widths[0] * atoms).div(atoms, "floor");
  const Tensor are_paired = (molecule == molecule.unsqueeze(1)).fill_diagonal_(false);
  const Tensor pairs = module.register_buffer("pairs", are_paired.nonzero().t().contiguous());
  const Tensor start = module.register_parameter("start", torch::randn(64));
  const auto round = [&](std::int64_t i) {
    return std::pair{stack(module, numbered("filter", i) + "_", {20, 64, 64}, torch::silu),
                     stack(module, numbered("mix", i) + "_", {64, 64, 64}, torch::silu)};
  };
  std::vector rounds{round(0), round(1)};
  auto head = stack(module, "head", {64, 32, 1}, torch::silu);
  const Tensor frequencies = torch::arange(1, 21) * (std::numbers::pi / 8);
  return [=, from = pairs[0], to = pairs[1]](const Tensor& given, const Tensor& forces) mutable {
    const Tensor positions = given.flatten(0, 1).detach().requires_grad_();
    const Tensor distances = (positions.index({from}) - positions.index({to})).norm(2, 1, true);
    const Tensor basis = (distances * frequencies).sin() / distances;
    const Tensor fade = ((distances * (std::numbers::pi / 8)).cos() + 1) * 0.5;
    Tensor x = start.expand({positions.size(0), 64});
    for (auto& [filter, mix] : rounds)
      x = x + mix(torch::zeros_like(x).index_add(0, to, x.index({from}) * (filter(basis) * fade)));
    const Tensor slope = torch::autograd::grad({head(x).sum()}, {positions}, {}, true, true)[0];
    return torch::mse_loss(-slope, forces.flatten(0, 1));
  };
}

inline Loss neural_field(nn::Module& module, const Widths& /*widths*/) {
  auto field = stack(module, "layer", {2, 64, 64, 64, 64, 2}, fast_sine);
  return [=](const Tensor& points, const Tensor& values) mutable { return torch::mse_loss(field(points), values); };
}

/// Four layers, each of which mixes the channels of the lowest 16 frequencies.
inline Loss fourier_operator(nn::Module& module, const Widths& /*widths*/) {
  const auto layer = [&](std::int64_t i) {
    const Tensor spectrum = module.register_parameter(numbered("spectrum", i), torch::rand({32, 32, 16, 2}) / 1024);
    auto local = add(module, numbered("local", i), nn::Conv1d(32, 32, 1));
    return [=](const Tensor& x) mutable {
      const Tensor waves = torch::fft::rfft(x);
      Tensor mixed = torch::zeros_like(waves);
      mixed.slice(2, 0, 16).copy_(
          torch::einsum("bix,iox->box", {waves.slice(2, 0, 16), torch::view_as_complex(spectrum)}));
      return torch::gelu(torch::fft::irfft(mixed, x.size(2)) + local(x));
    };
  };
  auto lift = add(module, "lift", nn::Linear(2, 32));
  std::vector layers{layer(0), layer(1), layer(2), layer(3)};
  auto head = stack(module, "head", {32, 128, 1}, exact_gelu);
  return [=](const Tensor& functions, const Tensor& solutions) mutable {
    Tensor x = lift(functions).transpose(1, 2);
    for (auto& each : layers) x = each(x);
    return torch::mse_loss(head(x.transpose(1, 2)), solutions);
  };
}

/// Eight gated layers, whose causal windows reach twice as far each time.
inline Loss audio(nn::Module& module, const Widths& /*widths*/) {
  const auto layer = [&](std::int64_t i) {
    auto wide = add(module, numbered("wide", i), nn::Conv1d(nn::Conv1dOptions{16, 32, 3}.dilation(1 << i)));
    auto back = add(module, numbered("back", i), nn::Conv1d(16, 16, 1));
    return [=](const Tensor& x) mutable {
      const auto halves = wide(torch::pad(x, {2 << i, 0})).chunk(2, 1);
      return x + back(halves[0].tanh() * halves[1].sigmoid());
    };
  };
  auto stem = add(module, "stem", nn::Conv1d(1, 16, 1));
  std::vector layers{layer(0), layer(1), layer(2), layer(3), layer(4), layer(5), layer(6), layer(7)};
  auto head = add(module, "head", nn::Conv1d(16, 1, 1));
  return [=](const Tensor& sound, const Tensor& wanted) mutable {
    Tensor x = stem(sound);
    for (auto& each : layers) x = each(x);
    return torch::mse_loss(head(x), wanted);
  };
}

inline Loss depthwise(nn::Module& module, const Widths& /*widths*/) {
  std::vector layers{normed(module, "stem", same_size(3, 16).stride(2))};
  for (std::int64_t i = 0, in = 16;
       const auto& [out, stride] : {std::pair{32, 1}, {64, 2}, {64, 1}, {128, 2}, {128, 1}}) {
    layers.push_back(normed(module, numbered("each", i), same_size(in, in).groups(in).stride(stride)));
    layers.push_back(normed(module, numbered("across", i++), same_size(std::exchange(in, out), out, 1)));
  }
  auto head = add(module, "head", nn::Linear(128, 10));
  return [=](Tensor x, const Tensor& labels) mutable {
    for (auto& layer : layers) x = torch::hardswish(layer(x));
    return cross_entropy(head(x.mean({2, 3})), labels);
  };
}

}  // namespace bench::networks
