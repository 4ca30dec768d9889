#pragma once

#include <functional>
#include <optional>
#include <string>

#include <torch/nn/module.h>

#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

// Tells weights that training has ruined from those that hold NaN or infinity by design.

namespace fulmen::detail {

/// The entry of a checkpoint that holds `non_finite_by_design`.
inline constexpr const char* by_design_key = "non_finite_by_design";

/// For each tensor of a new module, the numbers in it that are not finite, and whether it is a buffer.
State non_finite_by_design(const torch::nn::Module& module);

/// Whether a weight has more numbers that are not finite than it began with, as `checkpoint` tells. In a buffer, which
/// may be a mask, minus infinity does not count. If the checkpoint has no such counts, only NaN does.
bool is_spoiled(const State& checkpoint, const std::string& name, const at::Tensor& weight);

/// The names of the first spoiled weights in a checkpoint.
struct Spoilage {
  std::optional<std::string> weight;  ///< A parameter or a running statistic, without which the model is ruined.
  std::optional<std::string> buffer;  ///< Another buffer, which the model may not need.
};

Spoilage spoilage_of(const State& checkpoint, const TensorTransform& fetch = std::identity{});

}  // namespace fulmen::detail
