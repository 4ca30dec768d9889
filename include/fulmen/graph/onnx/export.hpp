#pragma once

#include <filesystem>
#include <string>
#include <tuple>
#include <type_traits>

#include <c10/core/InferenceMode.h>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/graph/onnx/any_batch.hpp>
#include <fulmen/graph/onnx/model.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen {
namespace detail::graph::onnx {

inline void require_examples(const Tensors& examples) {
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

inline void write_model(const std::filesystem::path& path, const Forward& forward, const Tensors& examples) try {
  require_examples(examples);
  const c10::InferenceMode ordinary_tensors{false};
  const c10::NoGradGuard no_grad;
  const std::string bytes = ModelWriter{draft_for_any_batch(forward, examples)}.bytes();
  write_text_file(path, bytes);
} catch (const Unrecordable& error) {
  misconfigured("[export_onnx] the function cannot be exported, so no file is written: {}.", error.what());
}

}  // namespace detail::graph::onnx

/// Writes `forward(examples...)` with its present weights as an ONNX file. The first dimension of each input is the
/// batch, of any size. What cannot be exported is a `MisconfigurationError` that names it, and no file is written.
template <class Forward, class... Examples>
void export_onnx(const std::filesystem::path& path, Forward forward, const Examples&... examples) {
  namespace onnx = detail::graph::onnx;
  static_assert(std::is_invocable_v<Forward&, const Examples&...>,
                "fulmen: export_onnx takes a path, a function and example arguments for it, as in "
                "export_onnx(path, [&](const torch::Tensor& x) { return model.forward(x); }, example).");
  const std::tuple<Examples...> all{examples...};
  const auto on_tensors = [&](const onnx::Tensors& inputs) {
    auto next = inputs.begin();
    const auto arguments = map_tensors(all, [&](const at::Tensor&) { return *next++; });
    return detail::tensors_of(std::apply(forward, arguments));
  };
  onnx::write_model(path, on_tensors, detail::tensors_of(all));
}

}  // namespace fulmen
