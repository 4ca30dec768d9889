#include <algorithm>
#include <cstdint>

#include <fulmen/policies/ipu/host/gradients.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen::detail::ipu {

Tensors stored_values(Tensors tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.is_sparse()) tensor = tensor._values();
  }
  return tensors;
}

double next_loss_scale(double scale, const Tensors& gradients) {
  constexpr double threshold = 0.125 * 65504;
  std::int64_t total = 0;
  std::int64_t within = 0;  // not the ones beyond, so that NaN counts against the scale
  for (const at::Tensor& values : stored_values(gradients)) {
    total += values.numel();
    within += values.abs().le(threshold).sum().item<std::int64_t>();
  }
  const bool too_many = static_cast<double>(total - within) > 1e-7 * static_cast<double>(total);
  return std::clamp(too_many ? scale / 2 : scale * 2, 0x1p-14, 0x1p15);
}

Gradients::Gradients(const Tensors& parameters) : parameters_{parameters} { drop_gradients(parameters_); }

Gradients::~Gradients() { drop_gradients(parameters_); }

Tensors Gradients::present() const {
  Tensors gradients;
  for (const at::Tensor& parameter : parameters_) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  return gradients;
}

}  // namespace fulmen::detail::ipu
