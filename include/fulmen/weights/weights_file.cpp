#include <fmt/format.h>

#include <fulmen/formats/failure.hpp>
#include <fulmen/formats/torch/torch_reader.hpp>
#include <fulmen/formats/torch/torch_writer.hpp>
#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/weights/safetensors.hpp>
#include <fulmen/weights/weights_dictionary.hpp>
#include <fulmen/weights/weights_file.hpp>
#include <fulmen/weights/weights_reader.hpp>

namespace fulmen {

Weights read_weights(const std::filesystem::path& path, const ReadWeightsOptions& options) {
  detail::WeightsFile file{path, options.key};
  Weights weights;
  for (const auto& outline : file.outlines()) weights.insert(outline.key(), file.read(outline.key()));
  return weights;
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
