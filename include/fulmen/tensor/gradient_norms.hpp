#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <fulmen/base/metrics.hpp>

namespace fulmen::detail {

/// The norm of each tensor, in at least float32, as one vector.
at::Tensor norms_of(std::vector<at::Tensor> tensors, double order);

/// A float32 on the tensors' device, which is 1 if one of them holds NaN or infinity, and else 0. Nobody waits for it.
at::Tensor non_finite_flag(const std::vector<at::Tensor>& tensors);

struct GradientNorms {
  std::vector<std::string> names;
  at::Tensor values;  ///< A float64 for each name.

  [[nodiscard]] Metrics read() const;
};

/// The total of `norms`, and each under the name that its owner has in `module`, rounded as in Lightning.
GradientNorms name_norms(const torch::nn::Module& module, const std::vector<at::Tensor>& owners,
                         const at::Tensor& norms, double order, std::string_view separator);

GradientNorms gradient_norms(const torch::nn::Module& module, std::vector<at::Tensor> parameters, double order,
                             std::string_view separator);

}  // namespace fulmen::detail
