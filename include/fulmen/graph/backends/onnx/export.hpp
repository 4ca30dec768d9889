#pragma once

#include <filesystem>
#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/batch_structure.hpp>

namespace fulmen {
namespace detail::graph::onnx {

using Tensors = std::vector<at::Tensor>;

void write_model(const std::filesystem::path& path, const std::function<Tensors(const Tensors&)>& forward,
                 const Tensors& examples);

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
