#include <algorithm>

#include <ATen/ScalarOps.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/zeros.h>

#include <fulmen/comm/collectives.hpp>
#include <fulmen/policies/distributed/gradient_bucket.hpp>

namespace fulmen::detail {

GradientBucket::GradientBucket(std::span<const at::Tensor> parameters, std::int64_t spare) {
  std::int64_t size = 0;
  for (const at::Tensor& parameter : parameters) size += room(parameter);
  buffer_ = at::zeros({size + spare}, wire_options(parameters.front()));
  spare_ = buffer_.narrow(0, size, spare);
  for (std::int64_t offset = 0; const at::Tensor& parameter : parameters) {
    at::Tensor view = buffer_.narrow(0, offset, room(parameter));
    if (parameter.is_complex()) view = at::view_as_complex(view.view({room(parameter) / 2, 2}));
    slots_.push_back({.parameter = parameter, .view = view.narrow(0, 0, parameter.numel()).view(parameter.sizes())});
    offset += room(parameter);
  }
}

std::int64_t GradientBucket::room(const at::Tensor& parameter) { return (wire_size(parameter) + 15) / 16 * 16; }

bool GradientBucket::fits() const {
  return std::ranges::all_of(slots_, [](const Slot& slot) { return slot.view.sizes() == slot.parameter.sizes(); });
}

void GradientBucket::pack(double factor) {
  const at::NoGradGuard no_grad;
  for (Slot& slot : slots_) {
    const at::Tensor& gradient = slot.parameter.grad();
    slot.packed = gradient;
    if (!gradient.defined()) {
      slot.view.zero_();
      continue;
    }
    slot.version = gradient._version();
    slot.view.copy_(gradient.is_sparse() ? gradient.to_dense() : gradient);
    if (factor != 1) slot.view.mul_(factor);
  }
}

bool GradientBucket::stale() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) {
    const at::Tensor& gradient = slot.parameter.grad();
    return !gradient.is_same(slot.packed) || (gradient.defined() && gradient._version() != slot.version);
  });
}

void GradientBucket::unpack(double factor, std::span<const double> users) {
  const at::NoGradGuard no_grad;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    slots_[i].packed.reset();
    if (users[i] == 0) continue;
    at::Tensor& gradient = slots_[i].parameter.mutable_grad();
    if (!gradient.defined() || gradient.is_sparse()) gradient = at::empty_like(slots_[i].parameter);
    at::mul_out(gradient, slots_[i].view, at::native::wrapped_scalar_tensor(factor));
  }
}

std::vector<GradientBucket> make_buckets(std::span<const at::Tensor> parameters, std::int64_t capacity,
                                         std::int64_t spare) {
  constexpr std::int64_t first_capacity = 1 << 20;
  std::vector<GradientBucket> buckets;
  while (!parameters.empty()) {
    const at::TensorOptions options = wire_options(parameters.front());
    std::int64_t left = buckets.empty() ? std::min(capacity, first_capacity) : capacity;
    std::size_t count = 0;
    for (; count < parameters.size() && left > 0; ++count) {
      const at::TensorOptions own = wire_options(parameters[count]);
      if (own.dtype() != options.dtype() || own.device() != options.device()) break;
      left -= GradientBucket::room(parameters[count]) * static_cast<std::int64_t>(options.dtype().itemsize());
    }
    buckets.emplace_back(parameters.first(count), count == parameters.size() ? spare : 0);
    parameters = parameters.subspan(count);
  }
  return buckets;
}

}  // namespace fulmen::detail
