#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>

#include <fmt/format.h>
#include <torch/nn/module.h>

#include <fulmen/base/named.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/checkpoint_file.hpp>
#include <fulmen/io/failure.hpp>
#include <fulmen/io/frozen_weights.hpp>
#include <fulmen/io/safetensors.hpp>
#include <fulmen/io/torch_reader.hpp>
#include <fulmen/io/torch_writer.hpp>
#include <fulmen/io/weights.hpp>
#include <fulmen/io/weights_dictionary.hpp>
#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Options of `read_weights`.
struct ReadWeightsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// Which dictionary to read, if the file has several: `"ema"`, `"models/critic"`, or `""` for the outermost.
  std::optional<std::string> key{};
};

namespace detail {

/// Stand-ins for the weights, as `read_lazily` gives them.
inline Weights list_torch_weights(TorchReader& reader, const std::optional<std::string>& key) {
  check_format_version(reader);
  const TorchReader::Path path = choose_dictionary(reader.outline(), key);
  const State weights = reader.read_lazily(path);
  for (const auto& [place, kind] : reader.unread()) {
    // A model's weights are seldom NumPy's, but what a script saves beside them often is.
    if (place.size() != path.size() + 1 ||
        (kind == TorchReader::numpy_array && place.back().find('.') == std::string::npos))
      continue;
    file_failure(
        fmt::format("its tensor '{}' is {}, which fulmen does not read. In Python, make it a plain dense tensor",
                    place.back(), kind));
  }
  return to_weights(weights);
}

/// A file of either format, whose tensors are read on demand.
class WeightsFile {
 public:
  WeightsFile(const std::filesystem::path& path, const std::optional<std::string>& key) try : path_{path}, file_{path} {
    if (!is_safetensors(file_)) {
      outlines_ = list_torch_weights(reader_.emplace(file_), key);
      return;
    }
    if (!key.value_or("").empty()) file_failure("a safetensors file has one dictionary, so leave key out");
    for (const SafetensorsEntry& entry : list_safetensors(file_)) {
      outlines_.insert(entry.name, at::empty(entry.shape, at::TensorOptions{entry.dtype}.device(at::kMeta)));
      entries_.emplace(entry.name, entry);
    }
  } catch (...) {
    rethrow_as_io_error(path);
  }

  /// Tensors of the weights' shapes and types.
  [[nodiscard]] const Weights& outlines() const { return outlines_; }
  /// The fingerprints of the weights that a checkpoint has left out.
  State frozen() {
    return reader_ && !reader_->read({format_version_key}).is_none() ? reader_->read({frozen_key}) : State{};
  }

  at::Tensor read(const std::string& name) try {
    if (!reader_) return read_safetensor(file_, entries_.at(name));
    return reader_->has_deferred(outlines_[name]) ? reader_->fetch(outlines_[name]) : outlines_[name];
  } catch (...) {
    rethrow_as_io_error(path_);
  }

  /// Lets go of what has been read, unless the weight that is to come next shares it.
  void forget_all_but(const at::Tensor& next) {
    if (reader_) reader_->forget_storages(next);
  }

 private:
  std::filesystem::path path_;
  InputFile file_;
  std::optional<TorchReader> reader_;
  std::unordered_map<std::string, SafetensorsEntry> entries_;
  Weights outlines_;
};

}  // namespace detail

/// Reads the weights in a saved `state_dict`, a fulmen or Lightning checkpoint, or a safetensors file, whatever the
/// file is called. It runs no code from the file. Every failure is an `IoError`.
[[nodiscard]] FULMEN_DETAIL_PREBUILT Weights read_weights(const std::filesystem::path& path,
                                                          const ReadWeightsOptions& options) {
  detail::WeightsFile file{path, options.key};
  Weights weights;
  for (const auto& outline : file.outlines()) weights.insert(outline.key(), file.read(outline.key()));
  return weights;
}
[[nodiscard]] inline Weights read_weights(const std::filesystem::path& path) { return read_weights(path, {}); }

/// Options of `save_weights`.
struct SaveWeightsOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool allow_non_finite = false;  ///< Saves NaN too, and infinity in a weight that is trained.
};

/// Saves weights as safely as a checkpoint: as safetensors if the name ends in `.safetensors`, else for `torch.load`.
/// Weights that training has ruined are an `IoError`, and an earlier file stays.
FULMEN_DETAIL_PREBUILT void save_weights(const Weights& weights, const std::filesystem::path& path,
                                         const SaveWeightsOptions& options = {}) try {
  for (const auto& weight : weights) {
    if (options.allow_non_finite || !weight->defined() || !detail::looks_ruined(*weight)) continue;
    detail::file_failure(fmt::format(
        "it is not written, since the weight '{}' is not finite. If that is meant, pass {{.allow_non_finite = true}}",
        weight.key()));
  }

  Weights values = weights;
  for (auto& weight : values) weight.value() = weight->defined() ? weight->detach() : *weight;
  if (path.extension() == ".safetensors") {
    detail::write_safetensors(path, values);
  } else {
    detail::write_torch_files({path}, detail::to_state(values));
  }
} catch (...) {
  detail::rethrow_as_io_error(path);
}

/// Saves the model's `state_dict`.
inline void save_weights(const torch::nn::Module& model, const std::filesystem::path& path,
                         const SaveWeightsOptions& options = {}) {
  save_weights(detail::own_weights(model), path, options);
}

}  // namespace fulmen
