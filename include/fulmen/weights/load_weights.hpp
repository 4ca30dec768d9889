#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/weights/weights.hpp>

namespace fulmen {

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

/// Loads a file of weights, a `*.index.json` with the files that it names, or a folder that has one of these. It reads
/// one tensor at a time. If it throws, the model is as it was.
IncompatibleKeys load_weights(torch::nn::Module& model, const std::filesystem::path& path,
                              const LoadWeightsOptions& options = {});

}  // namespace fulmen
