#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

namespace fulmen::detail {

/// The dense numbers of each gradient there is, once even if its parameter is listed twice. Changing them changes it.
std::vector<at::Tensor> gradient_values(const std::vector<at::Tensor>& parameters);

void drop_gradients(const std::vector<at::Tensor>& parameters);

void scale_gradients(const std::vector<at::Tensor>& parameters, double factor);

/// The same by a tensor of one element, which stays on its device.
void scale_gradients(const std::vector<at::Tensor>& parameters, const at::Tensor& factor);

}  // namespace fulmen::detail
