#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <fulmen/base/metrics.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/tensor/clip_algorithm.hpp>

// Scales, measures and clips the gradients of many parameters at once.

namespace fulmen::detail {

/// Views of the values of all defined gradients, sparse ones too. A parameter that is listed twice counts once.
std::vector<at::Tensor> gradient_values(const std::vector<at::Tensor>& parameters);

void drop_gradients(const std::vector<at::Tensor>& parameters);

void scale_gradients(const std::vector<at::Tensor>& parameters, double factor);

/// The same by a tensor of one element, which stays on its device.
void scale_gradients(const std::vector<at::Tensor>& parameters, const at::Tensor& factor);

/// The norm of each tensor, in at least float32, as one vector.
at::Tensor norms_of(std::vector<at::Tensor> tensors, double order);

/// A float32 on the tensors' device, so the host does not wait: 1 if one of them holds NaN or infinity, else 0.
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

/// The factor that clips gradients of this joint norm. It stays on the device, so the host does not wait.
at::Tensor clipping_factor(const at::Tensor& norm, double limit);

void clip_by_norm(const std::vector<at::Tensor>& parameters, double limit);

void clip_by_value(const std::vector<at::Tensor>& parameters, double limit);

}  // namespace fulmen::detail

namespace fulmen {

/// The trainer's clipping options.
struct Clipping {
  [[no_unique_address]] detail::NamedOnly named_only{};
  ClipAlgorithm algorithm = ClipAlgorithm::norm;  ///< What `limit` limits.
  double limit = 0;                               ///< Off at 0 or less.
};

/// Clips the gradients of `parameters`, as the trainer does by default. A tied parameter counts once.
void clip_gradients(const std::vector<at::Tensor>& parameters, const Clipping& clipping);

}  // namespace fulmen
