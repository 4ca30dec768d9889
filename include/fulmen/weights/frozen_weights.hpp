#pragma once

#include <map>
#include <string>

#include <torch/nn/module.h>

#include <fulmen/tensor/state.hpp>

// A checkpoint may hold only the fingerprint of a frozen weight that is as the program has made it.

namespace fulmen::detail {

/// The entry of a checkpoint that holds the fingerprints by name.
inline constexpr const char* frozen_key = "frozen";

using Fingerprints = std::map<std::string, std::string>;

Fingerprints fingerprints_of(const torch::nn::Module& module);

/// Replaces the weights that are frozen, and still have their `first` fingerprints, by those.
void leave_out_frozen(State& checkpoint, const torch::nn::Module& module, const Fingerprints& first);

void require_same_frozen(const std::string& name, const at::Tensor& own, const std::string& saved);

}  // namespace fulmen::detail
