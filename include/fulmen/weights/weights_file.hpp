#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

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

/// Reads a saved `state_dict`, a checkpoint's weights, or a safetensors file. The file's content tells which it is.
/// It runs no code from the file. Every failure is an `IoError`.
[[nodiscard]] Weights read_weights(const std::filesystem::path& path, const ReadWeightsOptions& options);
[[nodiscard]] inline Weights read_weights(const std::filesystem::path& path) { return read_weights(path, {}); }

// [options]
/// How the names in a file become the model's.
struct LoadWeightsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Which dictionary to read, as for `read_weights`.
  std::optional<std::string> key{};
  /// Prefixes, and what takes their place. The first that a name begins with counts, after `strip_prefix`.
  std::vector<std::pair<std::string, std::string>> rename{};
  /// Whether a weight that does not fit is an error. Otherwise it is left out and reported.
  bool strict = true;
  /// Taken off the names that begin with it.
  std::string strip_prefix{};
};
// [/options]

/// Loads weights from disk into a model, one tensor at a time. `path` is a file of weights, a `*.index.json`, or a
/// folder that has one of these. If it throws, the model is as it was.
IncompatibleKeys load_weights(torch::nn::Module& model, const std::filesystem::path& path,
                              const LoadWeightsOptions& options = {});

/// Options of `save_weights`.
struct SaveWeightsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool allow_non_finite = false;  ///< Saves NaN too, and infinity in a weight that is trained.
};

/// Saves weights for `torch.load`, or as a `.safetensors` file. The extension decides. An earlier file stays until the
/// new one is whole. Weights that training has ruined are an `IoError`.
void save_weights(const Weights& weights, const std::filesystem::path& path, const SaveWeightsOptions& options = {});

/// Saves the model's `state_dict`.
void save_weights(const torch::nn::Module& model, const std::filesystem::path& path,
                  const SaveWeightsOptions& options = {});

}  // namespace fulmen
