#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/nn/module.h>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/formats/failure.hpp>
#include <fulmen/formats/torch/torch_reader.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/weights/frozen_weights.hpp>
#include <fulmen/weights/safetensors.hpp>
#include <fulmen/weights/weights.hpp>
#include <fulmen/weights/weights_dictionary.hpp>

namespace fulmen::detail {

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

}  // namespace fulmen::detail
