#pragma once

#include <string>
#include <string_view>

#include <ATen/ops/zeros.h>
#include <torch/nn/module.h>

#include <fulmen/weights/weights_file.hpp>

#include "fuzz/archive.hpp"
#include "fuzz/target.hpp"
#include "fuzz/tensors.hpp"

namespace fuzz {

/// Reads a file. Its small tensors also go into a module.
inline Outcome weights_in(const std::string& file) try {
  for (const auto& entry : fulmen::read_weights(MemoryFile{file}.path())) {
    const at::Tensor& tensor = entry.value();
    require_sound(tensor, file.size());
    if (tensor.is_sparse() || tensor.is_complex() || tensor.numel() == 0 || tensor.numel() > 1000) continue;
    torch::nn::Module module;
    module.register_buffer("only", at::zeros(tensor.sizes()));
    fulmen::load_state_dict(module, {{"only", tensor}});
  }
  return Outcome::accepted;
} catch (const fulmen::IoError& error) {
  require_explained(error);
  return Outcome::refused;
}

/// The input is a file of safetensors or `torch.save`, as `file_of` reads it.
inline Outcome weights(std::string_view input) { return weights_in(file_of(input)); }

}  // namespace fuzz
