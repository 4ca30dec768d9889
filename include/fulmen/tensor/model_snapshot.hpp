#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <fulmen/base/os/scratch_file.hpp>

namespace fulmen::detail {

/// A module's parameters, gradients and buffers as they were. Beyond `memory_limit` bytes, their values wait in a
/// temporary file.
class ModelSnapshot {
 public:
  /// For what must not raise a program's peak memory.
  static constexpr std::size_t little_memory = 4 << 20;

  explicit ModelSnapshot(const torch::nn::Module& module,
                         std::size_t memory_limit = std::numeric_limits<std::size_t>::max());

  /// A run may have cast, moved or reshaped a tensor, so each gets back its old memory as well as its old values.
  void restore() const;

  /// Gives back only the values. A tensor that has been cast or laid out anew stays so.
  void restore_values() const;

 private:
  struct Entry {
    at::Tensor live, memory, gradient, values{};
    std::optional<std::int64_t> offset{};
  };

  [[nodiscard]] at::Tensor values_of(const Entry& entry) const;

  void add(const at::Tensor& tensor, std::size_t& memory_left);

  std::vector<Entry> entries_;
  ScratchFile file_;
};

}  // namespace fulmen::detail
