#include <list>
#include <set>
#include <system_error>
#include <unordered_map>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/formats/torch/torch_writer.hpp>
#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/model_snapshot.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>
#include <fulmen/weights/copying.hpp>
#include <fulmen/weights/safetensors.hpp>
#include <fulmen/weights/weights_file.hpp>
#include <fulmen/weights/weights_index.hpp>
#include <fulmen/weights/weights_reader.hpp>

namespace fulmen::detail {

namespace {

std::string renamed(std::string name, const LoadWeightsOptions& options) {
  if (name.starts_with(options.strip_prefix)) name.erase(0, options.strip_prefix.size());
  for (const auto& [from, to] : options.rename) {
    if (name.starts_with(from)) return name.replace(0, from.size(), to);
  }
  return name;
}

/// The weights in a model's files, under the names that they are to have.
class WeightsOnDisk {
 public:
  WeightsOnDisk(std::filesystem::path path, const LoadWeightsOptions& options, PlainNames plain) : plain_{plain} {
    if (std::error_code unknown; is_directory(path, unknown)) path = weights_in_folder(path);
    if (!path.string().ends_with(".index.json")) {
      add_file(path, options);
      const State left_out = files_.back().frozen();
      for (const auto& [name, value] : left_out.is<State::Dict>() ? left_out.dict() : State::Dict{})
        frozen[renamed(name, options)] = value;
      return;
    }
    for (const auto& [file, names] : read_weights_index(path)) {
      add_file(path.parent_path() / file, options, {names.begin(), names.end()});
      for (const std::string& name : names) {
        if (!files_.back().outlines().contains(name))
          throw IoError{path, fmt::format("it puts '{}' in '{}', which lacks it", name, file.string())};
      }
    }
  }

  at::Tensor read(const std::string& name) {
    for (WeightsFile& file : files_) file.forget_all_but(outlines[name]);
    const auto& [file, own_name] = origins_.at(name);
    return file->read(own_name);
  }

  Weights outlines;
  State frozen;

 private:
  /// With `listed`, an index says which of the file's weights count.
  void add_file(const std::filesystem::path& path, const LoadWeightsOptions& options,
                const std::set<std::string>& listed = {}) {
    WeightsFile& file = files_.emplace_back(path, options.key);
    for (const auto& outline : file.outlines()) {
      if (!listed.empty() && !listed.contains(outline.key())) continue;
      const auto [origin, is_new] =
          origins_.emplace(plain_(renamed(outline.key(), options)), std::pair{&file, outline.key()});
      if (!is_new) {
        throw IoError{path,
                      fmt::format("both its '{}' and an earlier '{}' would be the model's '{}'. Check the prefixes",
                                  outline.key(), origin->second.second, origin->first)};
      }
      outlines.insert(origin->first, *outline);
    }
  }

  PlainNames plain_;
  std::list<WeightsFile> files_;
  std::unordered_map<std::string, std::pair<WeightsFile*, std::string>> origins_;
};

}  // namespace

}  // namespace fulmen::detail

namespace fulmen {

Weights read_weights(const std::filesystem::path& path, const ReadWeightsOptions& options) {
  detail::WeightsFile file{path, options.key};
  Weights weights;
  for (const auto& outline : file.outlines()) weights.insert(outline.key(), file.read(outline.key()));
  return weights;
}

IncompatibleKeys load_weights(torch::nn::Module& model, const std::filesystem::path& path,
                              const LoadWeightsOptions& options) try {
  detail::WeightsOnDisk source{path, options, detail::PlainNames{detail::own_weights(model)}};
  const Weights targets = detail::weights_to_load(model, &source.frozen);
  IncompatibleKeys keys = detail::compare_weights(targets, source.outlines);
  if (options.strict && !keys.empty()) {
    detail::misconfigured(
        "[load_weights] those of {} do not fit: {}. Use strip_prefix or rename, or pass {{.strict = false}}.",
        path.string(), detail::list_faults(keys, targets, source.outlines));
  }
  const detail::ModelSnapshot before{model, detail::ModelSnapshot::little_memory};
  try {
    detail::stream_weights(
        targets, source.outlines, [&](const std::string& name, const at::Tensor&) { return source.read(name); },
        [&](const std::string& conflict) { detail::report_tie("load_weights", conflict, options.strict); });
  } catch (...) {
    before.restore();
    throw;
  }
  return keys;
} catch (const StateError&) {
  detail::rethrow_as_io_error(path);
}

void save_weights(const Weights& weights, const std::filesystem::path& path, const SaveWeightsOptions& options) try {
  for (const auto& weight : weights) {
    if (options.allow_non_finite || !weight->defined() || !detail::looks_ruined(*weight, weight.key())) continue;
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

void save_weights(const torch::nn::Module& model, const std::filesystem::path& path,
                  const SaveWeightsOptions& options) {
  save_weights(detail::own_weights(model), path, options);
}

}  // namespace fulmen
