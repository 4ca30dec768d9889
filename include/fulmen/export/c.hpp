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

/// What `export_training_c` returns, for `ExportCOptions::learner`.
struct ExportedLearner {
  /// One array of the struct `NAME_weights`.
  struct Weight {
    std::string member;  ///< Its name in C.
    at::Tensor tensor;   ///< The module's own tensor.
  };

  std::string name;               ///< The last part of the learner's path.
  std::vector<Weight> weights{};  ///< The weights that its step changes.
};

// [options]
/// The options of `export_c`. Each list of names is empty, or has one for each tensor.
struct ExportCOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::vector<std::string> inputs{};         ///< The names of the input arrays.
  std::optional<ExportedLearner> learner{};  ///< Makes the function read this learner's current weights.
  std::vector<std::string> outputs{};        ///< The names of the output arrays.
};
// [/options]

namespace detail {

void write_c(const std::filesystem::path& path, const ExportCOptions& options, const graph::Forward& forward,
             const graph::Tensors& examples);

}  // namespace detail

/// Writes a function as C99, in `PATH.h` and `PATH.c`. The files compute `forward(examples...)` for the examples'
/// shapes, with the present weights. What cannot be exported is a `MisconfigurationError` that names it.
template <class Forward, class... Examples>
void export_c(const std::filesystem::path& path, const ExportCOptions& options, Forward forward,
              const Examples&... examples) {
  static_assert(std::is_invocable_v<Forward&, const Examples&...>,
                "fulmen: export_c takes a path, a function and example arguments for it, as in "
                "export_c(path, [&](const torch::Tensor& x) { return model.forward(x); }, example).");
  const std::tuple<Examples...> all{examples...};
  detail::write_c(path, options, detail::graph::on_tensors(forward, all), detail::tensors_of(all));
}

/// The same with the default options.
template <class Forward, class... Examples>
  requires(!std::same_as<Forward, ExportCOptions>)
void export_c(const std::filesystem::path& path, Forward forward, const Examples&... examples) {
  export_c(path, ExportCOptions{}, std::move(forward), examples...);
}

}  // namespace fulmen
