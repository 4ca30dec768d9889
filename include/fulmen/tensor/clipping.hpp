#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <c10/core/GradMode.h>

#include <fulmen/base/named.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/clip_algorithm.hpp>
#include <fulmen/tensor/gradient_norms.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen {

/// The trainer's clipping options.
struct Clipping {
  [[no_unique_address]] detail::NamedOnly named_only{};
  ClipAlgorithm algorithm = ClipAlgorithm::norm;  ///< What `limit` limits.
  double limit = 0;                               ///< Off at 0 or less.
};

namespace detail {

/// What brings gradients of this joint norm within the limit. It stays on the device, so nobody waits.
inline at::Tensor clipping_factor(const at::Tensor& norm, double limit) {
  return norm.add(1e-6).reciprocal().mul(limit).clamp_max(1);
}

FULMEN_DETAIL_PREBUILT void clip_by_norm(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  const auto gradients = gradient_values(parameters);
  if (gradients.empty()) return;
  scale_gradients(parameters, clipping_factor(at::linalg_vector_norm(norms_of(gradients, 2)), limit));
}

FULMEN_DETAIL_PREBUILT void clip_by_value(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  std::vector<at::Tensor> gradients = gradient_values(parameters);
  for (at::Tensor& gradient : gradients) gradient = as_real(gradient);
  for_each_alike(gradients, [&](at::TensorList alike) {
    at::_foreach_clamp_min_(alike, -limit);
    at::_foreach_clamp_max_(alike, limit);
  });
}

}  // namespace detail

/// Clips the gradients of `parameters`, as the trainer does by default. A tied parameter counts once.
inline void clip_gradients(const std::vector<at::Tensor>& parameters, const Clipping& clipping) {
  if (!(clipping.limit > 0)) return;
  (clipping.algorithm == ClipAlgorithm::norm ? detail::clip_by_norm : detail::clip_by_value)(parameters,
                                                                                             clipping.limit);
}

}  // namespace fulmen
