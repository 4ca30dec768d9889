#include <ATen/ops/_foreach_mul.h>
#include <c10/core/GradMode.h>

#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

std::vector<at::Tensor> gradient_values(const std::vector<at::Tensor>& parameters) {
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

void drop_gradients(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) parameter.mutable_grad().reset();
}

void scale_gradients(const std::vector<at::Tensor>& parameters, double factor) {
  const c10::AutoGradMode no_grad{false};
  for_each_alike(gradient_values(parameters), [&](at::TensorList alike) { at::_foreach_mul_(alike, factor); });
}

void scale_gradients(const std::vector<at::Tensor>& parameters, const at::Tensor& factor) {
  const c10::AutoGradMode no_grad{false};
  for_each_alike(gradient_values(parameters),
                 [&](at::TensorList alike) { at::_foreach_mul_(alike, factor.to(alike[0].device())); });
}

}  // namespace fulmen::detail
