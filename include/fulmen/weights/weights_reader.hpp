#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/nn/module.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/formats/torch/torch_reader.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>
#include <fulmen/weights/safetensors.hpp>
#include <fulmen/weights/weights.hpp>

namespace fulmen::detail {

/// A dictionary in a file that has tensors directly in it.
struct TensorDictionary {
  TorchReader::Path path;
  bool has_arrays = false;        ///< Some have more than one element, unlike a loss.
  bool has_dotted_names = false;  ///< Some are named as a module's are.

  [[nodiscard]] std::string key() const { return fmt::format("{}", fmt::join(path, "/")); }
};

inline void find_dictionaries(const State& outline, TorchReader::Path& path, std::vector<TensorDictionary>& found) {
  const auto descend = [&](const std::string& key, const State& inner) {
    if (!inner.is<State::Dict>() && !inner.is<State::List>()) return;
    path.push_back(key);
    find_dictionaries(inner, path, found);
    path.pop_back();
  };
  constexpr std::size_t plenty = 1000;
  if (found.size() >= plenty) return;
  if (outline.is<State::List>()) {
    for (std::size_t i = 0; i < outline.list().size(); ++i) descend(std::to_string(i), outline.list()[i]);
  }
  if (!outline.is<State::Dict>() || outline.contains("param_groups")) return;  // that is an optimizer's state
  std::optional<TensorDictionary> own;
  for (const auto& [key, value] : outline.dict()) {
    if (value.is<at::Tensor>()) {
      if (!own) own = {.path = path};
      own->has_arrays |= value.as<at::Tensor>().numel() > 1;
      own->has_dotted_names |= key.find('.') != std::string::npos || key == "weight" || key == "bias";
    } else if (!key.ends_with("_extra_state")) {
      descend(key, value);
    }
  }
  if (own) found.push_back(*std::move(own));
}

/// Finds which dictionary in a file of `torch.save` holds the weights.
inline TorchReader::Path choose_dictionary(const State& outline, const std::optional<std::string>& key) {
  std::vector<TensorDictionary> found;
  TorchReader::Path outermost;
  find_dictionaries(outline, outermost, found);
  const auto keep_if_any = [&](auto wanted) {
    if (std::ranges::any_of(found, wanted)) std::erase_if(found, std::not_fn(wanted));
  };
  const auto listed = [&] {
    std::vector<std::string> keys;
    keys.reserve(found.size());
    for (const TensorDictionary& each : found) keys.push_back(each.key());
    return fmt::format("'{}'", fmt::join(keys, "', '"));
  };
  if (found.empty()) {
    if (outline.is<State::Dict>() && outline.dict().empty()) return {};
    if (const State* weights = outline.find("state_dict");
        weights != nullptr && have_same_keys(*weights, State::Dict{})) {
      return {"state_dict"};
    }
    file_failure("it holds no dictionary of tensors. In Python, save model.state_dict(), not the model or its tensors");
  }
  if (key) {
    const auto named = std::ranges::find(found, *key, &TensorDictionary::key);
    if (named != found.end()) return named->path;
    file_failure(fmt::format("it has no dictionary of tensors at '{}', but at {}", *key, listed()));
  }
  // Lightning's name for the weights among other things, then those that hand-written training scripts use.
  for (const char* usual : {"state_dict", "model_state_dict", "model"}) {
    keep_if_any([&](const TensorDictionary& each) { return !each.path.empty() && each.path.front() == usual; });
  }
  keep_if_any([](const TensorDictionary& each) { return each.has_arrays || each.has_dotted_names; });
  // Beside a dictionary that is named as a module's is, loose tensors at the top are a history or the like.
  if (std::ranges::any_of(found, &TensorDictionary::has_dotted_names)) {
    keep_if_any([](const TensorDictionary& each) { return each.has_dotted_names || !each.path.empty(); });
  }
  if (found.size() == 1) return found.front().path;
  file_failure(
      fmt::format("it holds several dictionaries of tensors: {}. Choose one: read_weights(path, {{.key = \"{}\"}})",
                  listed(), found.front().key()));
}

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

/// A file of `torch.save` or safetensors, whose tensors are read on demand.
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
