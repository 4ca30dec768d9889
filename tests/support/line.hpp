#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

// A problem small enough to work out by hand, or by a plain loop.

namespace support {

using Batch = std::tuple<torch::Tensor, torch::Tensor>;
using Batches = std::vector<Batch>;
using Lines = std::vector<std::string>;

/// Fixed rows of three inputs and one target, in batches of these sizes.
inline Batches batches(const std::vector<std::int64_t>& sizes) {
  Batches made;
  std::int64_t first = 0;
  for (const std::int64_t rows : sizes) {
    const auto inputs = torch::arange(first * 3, (first + rows) * 3, torch::kFloat).mul(0.7).sin().view({rows, 3});
    made.emplace_back(inputs, inputs.sum(1, true).cos());
    first += rows;
  }
  return made;
}

inline Batches batches(std::size_t count) { return batches(std::vector<std::int64_t>(count, 2)); }

/// The batches as a source of unknown length.
inline auto stream_of(const Batches& all) {
  return fulmen::Generate{std::function{[&all, next = std::size_t{0}]() mutable -> std::optional<Batch> {
    if (next < all.size()) return all[next++];
    next = 0;
    return std::nullopt;
  }}};
}

/// A linear model with fixed first weights, and no hooks.
struct Line : fulmen::Module {
  torch::Tensor weight = register_parameter("weight", torch::tensor({{0.3F, -0.2F, 0.5F}}));
  torch::Tensor bias = register_parameter("bias", torch::tensor({0.1F}));

  torch::Tensor loss(const Batch& batch) const {
    return torch::mse_loss(torch::linear(std::get<0>(batch), weight, bias), std::get<1>(batch));
  }

  /// One step of plain gradient descent.
  void descend(const torch::Tensor& value, double rate) {
    const auto gradients = torch::autograd::grad({value}, {weight, bias});
    const torch::NoGradGuard no_grad;
    weight.sub_(gradients[0], rate);
    bias.sub_(gradients[1], rate);
  }
};

/// The largest difference between two modules' parameters.
inline double distance(const torch::nn::Module& a, const torch::nn::Module& b) {
  const auto flat = [](const torch::nn::Module& module) {
    return torch::nn::utils::parameters_to_vector(module.parameters()).to(torch::kDouble);
  };
  return (flat(a) - flat(b)).abs().max().item<double>();
}

/// The message of the `Error` that `function` throws.
template <class Error = fulmen::MisconfigurationError>
std::string message_of(const std::function<void()>& function) {
  try {
    function();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace support
