#include <cstddef>

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/empty.h>

#include <fulmen/optim/detail/fused_batch.hpp>

namespace fulmen::detail {

bool is_fusable(const at::Tensor& parameter) {
  const at::ScalarType type = parameter.scalar_type();
  return (type == at::kFloat || type == at::kDouble || type == at::kBFloat16 || type == at::kHalf) &&
         (parameter.is_cpu() || parameter.is_cuda()) && parameter.layout() == at::kStrided &&
         parameter.is_non_overlapping_and_dense();
}

bool has_same_layout(const at::Tensor& dense, const at::Tensor& other) {
  return other.layout() == at::kStrided && has_same_type_and_device(dense, other) && dense.sizes() == other.sizes() &&
         ((dense.is_contiguous() && other.is_contiguous()) || dense.strides() == other.strides());
}

bool FusedBatch::accepts(const at::Tensor& parameter, UpdateCount its_count) const {
  return parameters.empty() || (count == its_count && has_same_type_and_device(parameters.front(), parameter));
}

void FusedBatch::add(const at::Tensor& parameter, std::span<const at::Tensor> its_buffers, UpdateCount its_count) {
  count = its_count;
  parameters.push_back(parameter);
  gradients.push_back(parameter.grad());
  for (std::size_t i = 0; i < its_buffers.size(); ++i) buffers[i].push_back(its_buffers[i]);
}

at::TensorList FusedBatch::steps() {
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

void FusedBatch::clear() {
  parameters.clear();
  gradients.clear();
  device_steps.clear();
  for (auto& list : buffers) list.clear();
}

}  // namespace fulmen::detail
