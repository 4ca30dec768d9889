#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include <c10/core/InferenceMode.h>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/graph/backends/onnx/export.hpp>
#include <fulmen/graph/backends/onnx/translation.hpp>
#include <fulmen/graph/export/ports.hpp>

namespace fulmen::detail::graph::onnx {

namespace {

void name_dimension(FreeFunction& function, std::size_t input, std::size_t d, const std::string& name) {
  const Index size = function.examples[input].size(static_cast<Index>(d));
  const auto free = static_cast<std::size_t>(std::ranges::find(function.names, name) - function.names.begin());
  if (free == function.names.size()) {
    function.names.push_back(name);
    function.example.push_back(size);
  }
  if (size == 0) refuse("the example has no rows along '{}'. Give it one or more", printable(name));
  if (size != function.example[free])
    refuse("the examples have the sizes {} and {} along '{}'. Give them the same, or give each dimension its own name",
           function.example[free], size, printable(name));
  function.dims[input][d] = free;
}

/// Without options, the first dimension of each input is free.
void name_dimensions(FreeFunction& function, const std::optional<ExportOnnxOptions>& options) {
  for (std::size_t i = 0; i < function.examples.size(); ++i) {
    const std::size_t dims = function.dims.emplace_back(function.examples[i].dim(), none).size();
    if (!options && dims > 0) name_dimension(function, i, 0, "batch");
    if (!options || options->inputs.empty()) continue;
    const OnnxInput& input = options->inputs[i];
    if (input.dimensions.size() > dims)
      refuse("the input '{}' has {} dimensions, but the options name {}", printable(input.name), dims,
             input.dimensions.size());
    for (std::size_t d = 0; d < input.dimensions.size(); ++d) {
      if (!input.dimensions[d].empty()) name_dimension(function, i, d, input.dimensions[d]);
    }
  }
}

}  // namespace

void write_model(const std::filesystem::path& path, const std::optional<ExportOnnxOptions>& options,
                 const Forward& forward, const Tensors& examples) try {
  const c10::InferenceMode ordinary_tensors{false};
  const c10::NoGradGuard no_grad;
  const ExportOnnxOptions names = options.value_or(ExportOnnxOptions{});
  std::vector<std::string> inputs;
  inputs.reserve(names.inputs.size());
  for (const OnnxInput& input : names.inputs) inputs.push_back(input.name);
  inputs = port_names(inputs, "input", examples.size());
  FreeFunction function{forward, inputs_like(examples)};
  name_dimensions(function, options);

  Translation model{function};
  const std::vector<std::string> outputs = port_names(names.outputs, "output", model.outputs.size());
  require_distinct(inputs, outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) model.inputs[i].name = inputs[i];
  for (std::size_t i = 0; i < outputs.size(); ++i) model.outputs[i].name = outputs[i];
  write_text_file(path, ModelWriter{model.draft, model.inputs, model.outputs}.bytes());
} catch (const Unrecordable& error) {
  misconfigured("[export_onnx] the function cannot be exported, so no file is written: {}.", error.what());
}

}  // namespace fulmen::detail::graph::onnx
