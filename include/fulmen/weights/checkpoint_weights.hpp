#pragma once

#include <map>
#include <optional>
#include <string>

#include <torch/nn/module.h>

#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/weights/weights.hpp>

// A checkpoint's weights, of which some may be left out as frozen, or have another shape than the model began with.

namespace fulmen::detail {

/// The entry of a checkpoint that holds, by name, the fingerprints of the frozen weights that it leaves out.
inline constexpr const char* frozen_key = "frozen";

using Fingerprints = std::map<std::string, std::string>;

Fingerprints fingerprints_of(const torch::nn::Module& module);

/// Replaces each frozen weight that is unchanged since `first` was taken by its fingerprint.
void leave_out_frozen(State& checkpoint, const torch::nn::Module& module, const Fingerprints& first);

/// The model's tensors, less those that `frozen` lists. Throws `StateError` if one of those has another fingerprint.
Weights weights_to_load(const torch::nn::Module& model, const State* frozen);

/// The entry of a checkpoint that lists the weights whose shape or type changed during training.
inline constexpr const char* reshaped_key = "reshaped";

/// Loads a checkpoint's weights, all of which must fit. It may throw halfway. Returns the name of one that is spoiled.
/// With `widens`, a weight that was saved as float64 becomes float64 in the model.
std::optional<std::string> restore_weights(torch::nn::Module& model, const State& checkpoint,
                                           const TensorTransform& fetch, bool widens = false);

}  // namespace fulmen::detail
