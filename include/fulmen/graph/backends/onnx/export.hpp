#pragma once

#include <concepts>
#include <filesystem>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include <fulmen/base/named.hpp>
#include <fulmen/graph/export/function.hpp>

namespace fulmen {

// [options]
/// One input of an ONNX file.
struct OnnxInput {
  std::string name;  ///< The name by which a runtime knows the input.
  /// Names for its leading dimensions. One with a name may have any size, and equal names are equal sizes.
  std::vector<std::string> dimensions{};
};

/// The names in an ONNX file. Each list is empty, or has an entry for each tensor.
struct ExportOnnxOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::vector<OnnxInput> inputs{};     ///< In the order of the function's tensors.
  std::vector<std::string> outputs{};  ///< In the order of its results.
};
// [/options]

namespace detail::graph::onnx {

void write_model(const std::filesystem::path& path, const std::optional<ExportOnnxOptions>& options,
                 const Forward& forward, const Tensors& examples);

template <class Function, class... Examples>
void write_function(const std::filesystem::path& path, const std::optional<ExportOnnxOptions>& options,
                    Function& function, const Examples&... examples) {
  static_assert(std::is_invocable_v<Function&, const Examples&...>,
                "fulmen: export_onnx takes a path, a function and example arguments for it, as in "
                "export_onnx(path, [&](const torch::Tensor& x) { return model.forward(x); }, example).");
  const std::tuple<Examples...> all{examples...};
  write_model(path, options, on_tensors(function, all), tensors_of(all));
}

}  // namespace detail::graph::onnx

/// Writes `forward(examples...)` with its present weights as an ONNX file. The first dimension of each input is the
/// batch, of any size. What cannot be exported is a `MisconfigurationError` that names it, and no file is written.
template <class Forward, class... Examples>
  requires(!std::same_as<Forward, ExportOnnxOptions>)
/// Writes a function and its present weights as an ONNX file. It computes `forward(examples...)`, and the first
/// dimension of each input may have any size. What cannot be exported is a `MisconfigurationError` that names it.
void export_onnx(const std::filesystem::path& path, Forward forward, const Examples&... examples) {
  detail::graph::onnx::write_function(path, std::nullopt, forward, examples...);
}

/// The same with names. Only the dimensions that have one are free.
template <class Forward, class... Examples>
void export_onnx(const std::filesystem::path& path, const ExportOnnxOptions& options, Forward forward,
                 const Examples&... examples) {
  detail::graph::onnx::write_function(path, options, forward, examples...);
}

}  // namespace fulmen
