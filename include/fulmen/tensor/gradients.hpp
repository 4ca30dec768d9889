#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/_foreach_mul.h>
#include <c10/core/GradMode.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

/// The dense numbers of each gradient there is, once even if its parameter is listed twice. Changing them changes it.
FULMEN_DETAIL_PREBUILT std::vector<at::Tensor> gradient_values(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> values;
  for (const at::Tensor& parameter : distinct(parameters)) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    if (gradient.is_conj()) gradient = gradient.resolve_conj();
    values.push_back(gradient.is_sparse() ? gradient._values() : gradient);
  }
  return values;
}

inline void drop_gradients(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) parameter.mutable_grad().reset();
}

FULMEN_DETAIL_PREBUILT void scale_gradients(const std::vector<at::Tensor>& parameters, double factor) {
  const c10::AutoGradMode no_grad{false};
  for_each_alike(gradient_values(parameters), [&](at::TensorList alike) { at::_foreach_mul_(alike, factor); });
}

/// The same by a tensor of one element, which stays on its device.
FULMEN_DETAIL_PREBUILT void scale_gradients(const std::vector<at::Tensor>& parameters, const at::Tensor& factor) {
  const c10::AutoGradMode no_grad{false};
  for_each_alike(gradient_values(parameters),
                 [&](at::TensorList alike) { at::_foreach_mul_(alike, factor.to(alike[0].device())); });
}

}  // namespace fulmen::detail
