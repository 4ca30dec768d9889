#pragma once

#include <optional>
#include <string>

#include <torch/nn/module.h>

#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/weights/weights.hpp>

// A checkpoint's weights, of which some may be left out as frozen, or have another shape than the model began with.

namespace fulmen::detail {

/// The model's tensors, less those that are as the fingerprints in `frozen` say. Throws `StateError` for any other.
Weights weights_to_load(const torch::nn::Module& model, const State* frozen);

/// The entry of a checkpoint that lists the weights whose shape or type changed during training.
inline constexpr const char* reshaped_key = "reshaped";

/// Loads a checkpoint's weights, all of which must fit. It may throw halfway. Returns the name of one that is spoiled.
std::optional<std::string> restore_weights(torch::nn::Module& model, const State& checkpoint,
                                           const TensorTransform& fetch, bool widens = false);

}  // namespace fulmen::detail
