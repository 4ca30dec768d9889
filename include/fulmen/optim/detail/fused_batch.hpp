#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

// LibTorch's fused kernels walk raw memory and check nothing, so what may reach them is decided here.

namespace fulmen::detail {

/// A parameter's state tensors. Adam with amsgrad needs the most.
using OptimizerBuffers = std::array<at::Tensor, 3>;

/// How far a parameter has come. One kernel call serves only parameters that agree on it.
struct UpdateCount {
  std::int64_t step = 0;  ///< Counts this update too. Stays 0 for rules that do not count.
  bool is_first = false;  ///< Whether its buffers were just made.
  friend bool operator==(const UpdateCount&, const UpdateCount&) = default;
};

/// Whether the fused kernels support this type and device, and the elements fill one block of memory.
bool is_fusable(const at::Tensor& parameter);

inline bool has_same_type_and_device(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.device() == b.device();
}

/// Whether equal offsets in memory mean the same element. Contiguous tensors may differ in strides that are never used.
bool has_same_layout(const at::Tensor& dense, const at::Tensor& other);

/// The arguments of one call to a fused kernel. It is reused, so its lists allocate only once.
class FusedBatch {
 public:
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> gradients;
  std::array<std::vector<at::Tensor>, 3> buffers;
  UpdateCount count;
  std::optional<at::Tensor> skip;        ///< The kernels do nothing if this holds 1.
  std::vector<at::Tensor> device_steps;  ///< With `skip`, each parameter's updates, which only the device knows.

  [[nodiscard]] bool accepts(const at::Tensor& parameter, UpdateCount its_count) const;

  void add(const at::Tensor& parameter, std::span<const at::Tensor> its_buffers, UpdateCount its_count);

  /// The step as the kernels want it, a tensor per parameter. All are the same tensor, set once.
  at::TensorList steps();

  void clear();

 private:
  std::vector<at::Tensor> steps_;
};

}  // namespace fulmen::detail
