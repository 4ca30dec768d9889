#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <torch/nn/module.h>

#include <fulmen/base/named.hpp>
#include <fulmen/weights/weights.hpp>

namespace fulmen {

/// Options of `read_weights`.
struct ReadWeightsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Which dictionary to read, if the file has several: `"ema"`, `"models/critic"`, or `""` for the outermost.
  std::optional<std::string> key{};
};

/// Reads the weights in a saved `state_dict`, a fulmen or Lightning checkpoint, or a safetensors file, whatever the
/// file is called. It runs no code from the file. Every failure is an `IoError`.
[[nodiscard]] Weights read_weights(const std::filesystem::path& path, const ReadWeightsOptions& options);
[[nodiscard]] inline Weights read_weights(const std::filesystem::path& path) { return read_weights(path, {}); }

/// Options of `save_weights`.
struct SaveWeightsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool allow_non_finite = false;  ///< Saves NaN too, and infinity in a weight that is trained.
};

/// Saves weights as safely as a checkpoint: as safetensors if the name ends in `.safetensors`, else for `torch.load`.
/// Weights that training has ruined are an `IoError`, and an earlier file stays.
void save_weights(const Weights& weights, const std::filesystem::path& path, const SaveWeightsOptions& options = {});

/// Saves the model's `state_dict`.
void save_weights(const torch::nn::Module& model, const std::filesystem::path& path,
                  const SaveWeightsOptions& options = {});

}  // namespace fulmen
