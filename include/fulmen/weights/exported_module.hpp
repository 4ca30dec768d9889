#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

namespace fulmen {

/// A model that Python has saved with `torch.export.save`. Its parameters, buffers and submodules appear under their
/// Python names, so they train, move, are checkpointed and follow `train()` and `eval()`.
class ExportedModule : public torch::nn::Module {
 public:
  /// Opens a `.pt2` file onto the CPU, and runs nothing from it. Every failure is an `IoError`.
  explicit ExportedModule(const std::filesystem::path& path);
  ExportedModule(const ExportedModule&) = delete;
  ExportedModule& operator=(const ExportedModule&) = delete;
  ~ExportedModule() override;

  /// Calls a model that returns one tensor.
  template <class... Tensors>
  at::Tensor forward(const Tensors&... inputs) {
    return only(call({inputs...}));
  }

  /// Calls any model. Its tensors go in and come out in Python's order, with tuples and dictionaries flattened.
  std::vector<at::Tensor> call(at::TensorList inputs);

 private:
  class Graph;

  static at::Tensor only(std::vector<at::Tensor> outputs);

  std::unique_ptr<Graph> graph_;
};

namespace detail {
/// Identifies the operations in a file that has opened. Its weights and the paths of its Python sources do not count.
std::uint32_t graph_checksum(const std::filesystem::path& path);
}  // namespace detail

}  // namespace fulmen
