#pragma once

#include <vector>

#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

// The correct parts from which the files in compile_fail/ build their one mistake.

namespace support {

struct Weighted : fulmen::Module {
  torch::Tensor weight = register_parameter("weight", torch::ones(1));
};

struct Stepping : Weighted {
  torch::Tensor training_step(const torch::Tensor& batch) { return (weight * batch).sum(); }
};

struct Optimizing : Weighted {
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

struct Complete : Stepping {
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

using Tensors = std::vector<torch::Tensor>;

}  // namespace support
