#include <ATen/ops/_foreach_clamp_max.h>
#include <ATen/ops/_foreach_clamp_min.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <c10/core/GradMode.h>

#include <fulmen/tensor/clipping.hpp>
#include <fulmen/tensor/gradient_norms.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

at::Tensor clipping_factor(const at::Tensor& norm, double limit) {
  return norm.add(1e-6).reciprocal().mul(limit).clamp_max(1);
}

void clip_by_norm(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  const auto gradients = gradient_values(parameters);
  if (gradients.empty()) return;
  scale_gradients(parameters, clipping_factor(at::linalg_vector_norm(norms_of(gradients, 2)), limit));
}

void clip_by_value(const std::vector<at::Tensor>& parameters, double limit) {
  const c10::AutoGradMode no_grad{false};
  std::vector<at::Tensor> gradients = gradient_values(parameters);
  for (at::Tensor& gradient : gradients) gradient = as_real(gradient);
  for_each_alike(gradients, [&](at::TensorList alike) {
    at::_foreach_clamp_min_(alike, -limit);
    at::_foreach_clamp_max_(alike, limit);
  });
}

}  // namespace fulmen::detail

namespace fulmen {

void clip_gradients(const std::vector<at::Tensor>& parameters, const Clipping& clipping) {
  if (!(clipping.limit > 0)) return;
  (clipping.algorithm == ClipAlgorithm::norm ? detail::clip_by_norm : detail::clip_by_value)(parameters,
                                                                                             clipping.limit);
}

}  // namespace fulmen
