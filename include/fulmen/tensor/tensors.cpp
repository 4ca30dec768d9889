#include <ATen/ops/view_as_real.h>

#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

at::Tensor copy_of(const at::Tensor& tensor, c10::Device device, c10::ScalarType type) {
  return tensor.detach().to(device, type, /*non_blocking=*/false, /*copy=*/true);
}

at::Tensor copy_of(const at::Tensor& tensor, c10::Device device) {
  return copy_of(tensor, device, tensor.scalar_type());
}

at::Tensor copy_of(const at::Tensor& tensor, c10::ScalarType type) { return copy_of(tensor, tensor.device(), type); }

at::Tensor as_real(const at::Tensor& tensor) { return tensor.is_complex() ? at::view_as_real(tensor) : tensor; }

c10::ScalarType at_least_float(c10::ScalarType type) {
  if (type == at::kDouble || type == at::kComplexDouble) return type;
  return c10::isComplexType(type) ? at::kComplexFloat : at::kFloat;
}

std::vector<at::Tensor> defined_only(std::vector<at::Tensor> tensors) {
  std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.defined(); });
  return tensors;
}

std::int64_t count_writes(const std::vector<at::Tensor>& tensors) {
  std::int64_t sum = 0;
  for (const at::Tensor& each : tensors) sum += each.defined() && !each.is_inference() ? each._version() : 0;
  return sum;
}

std::vector<at::Tensor> distinct(std::vector<at::Tensor> tensors) {
  ska::flat_hash_set<const void*> seen(2 * tensors.size());
  std::erase_if(tensors, [&](const at::Tensor& tensor) { return !seen.insert(tensor.unsafeGetTensorImpl()).second; });
  return tensors;
}

std::vector<at::Tensor> tensors_except(std::vector<at::Tensor> all, const std::vector<at::Tensor>& excepted) {
  ska::flat_hash_set<const void*> known(2 * excepted.size());
  for (const at::Tensor& tensor : excepted) known.insert(tensor.unsafeGetTensorImpl());
  std::erase_if(all, [&](const at::Tensor& tensor) { return known.count(tensor.unsafeGetTensorImpl()) > 0; });
  return all;
}

}  // namespace fulmen::detail
