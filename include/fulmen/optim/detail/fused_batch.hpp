#pragma once

// LibTorch's fused kernels walk raw memory and check nothing, so what may reach them is decided here.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/empty.h>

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
inline bool is_fusable(const at::Tensor& parameter) {
  const at::ScalarType type = parameter.scalar_type();
  return (type == at::kFloat || type == at::kDouble || type == at::kBFloat16 || type == at::kHalf) &&
         (parameter.is_cpu() || parameter.is_cuda()) && parameter.layout() == at::kStrided &&
         parameter.is_non_overlapping_and_dense();
}

inline bool has_same_type_and_device(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.device() == b.device();
}

/// Whether equal offsets in memory mean the same element. Contiguous tensors may differ in strides that are never used.
inline bool has_same_layout(const at::Tensor& dense, const at::Tensor& other) {
  return other.layout() == at::kStrided && has_same_type_and_device(dense, other) && dense.sizes() == other.sizes() &&
         ((dense.is_contiguous() && other.is_contiguous()) || dense.strides() == other.strides());
}

/// The arguments of one call to a fused kernel. It is reused, so its lists allocate only once.
class FusedBatch {
 public:
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> gradients;
  std::array<std::vector<at::Tensor>, 3> buffers;
  UpdateCount count;
  std::optional<at::Tensor> skip;        ///< The kernels do nothing if this holds 1.
  std::vector<at::Tensor> device_steps;  ///< With `skip`, each parameter's updates, which only the device knows.

  [[nodiscard]] bool accepts(const at::Tensor& parameter, UpdateCount its_count) const {
    return parameters.empty() || (count == its_count && has_same_type_and_device(parameters.front(), parameter));
  }

  void add(const at::Tensor& parameter, std::span<const at::Tensor> its_buffers, UpdateCount its_count) {
    count = its_count;
    parameters.push_back(parameter);
    gradients.push_back(parameter.grad());
    for (std::size_t i = 0; i < its_buffers.size(); ++i) buffers[i].push_back(its_buffers[i]);
  }

  /// The step as the kernels want it, a tensor per parameter. All are the same tensor, set once.
  at::TensorList steps() {
    if (skip) {
      at::_foreach_add_(device_steps, skip->neg().add_(1));
      return device_steps;
    }
    const at::Device device = parameters.front().device();
    if (steps_.empty() || steps_.front().device() != device) {
      steps_.assign(1, at::empty({}, at::TensorOptions{device}.dtype(at::kFloat)));
    }
    const at::Tensor step = steps_.front();
    if (steps_.size() < parameters.size()) steps_.resize(parameters.size(), step);
    if (device.is_cpu()) {
      *step.mutable_data_ptr<float>() = static_cast<float>(count.step);
    } else {
      step.fill_(count.step);
    }
    return {steps_.data(), parameters.size()};
  }

  void clear() {
    parameters.clear();
    gradients.clear();
    device_steps.clear();
    for (auto& list : buffers) list.clear();
  }

 private:
  std::vector<at::Tensor> steps_;
};

}  // namespace fulmen::detail
