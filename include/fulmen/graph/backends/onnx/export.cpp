#include <filesystem>
#include <string>
#include <tuple>
#include <type_traits>

#include <c10/core/InferenceMode.h>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/graph/backends/onnx/any_batch.hpp>
#include <fulmen/graph/backends/onnx/export.hpp>
#include <fulmen/graph/backends/onnx/model.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen::detail::graph::onnx {

namespace {

void require_examples(const Tensors& examples) {
  const Index rows = batch_size(examples).value_or(0);
  if (rows == 0)
    misconfigured("[export_onnx] the example has no rows. Pass a batch of one or more, as from unsqueeze(0).");
  for (const at::Tensor& example : examples) {
    if (example.dim() == 0 || example.size(0) == rows) continue;
    misconfigured(
        "[export_onnx] the first dimension of each input is the batch, but the examples have {} and {} rows. Give them "
        "the same number.",
        rows, example.size(0));
  }
}

}  // namespace

void write_model(const std::filesystem::path& path, const Forward& forward, const Tensors& examples) try {
  require_examples(examples);
  const c10::InferenceMode ordinary_tensors{false};
  const c10::NoGradGuard no_grad;
  const std::string bytes = ModelWriter{draft_for_any_batch(forward, examples)}.bytes();
  write_text_file(path, bytes);
} catch (const Unrecordable& error) {
  misconfigured("[export_onnx] the function cannot be exported, so no file is written: {}.", error.what());
}

}  // namespace fulmen::detail::graph::onnx
