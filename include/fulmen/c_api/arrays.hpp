#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <ATen/dlpack.h>
#include <ATen/ops/from_blob.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

/// A tensor over the caller's memory, whose floating-point numbers must have the model's `float_type`. A solver mostly
/// passes one array again and again, so `earlier` is returned if it shows the same, which saves 2% of a small step.
inline at::Tensor borrowed(const DLTensor* array, std::string_view name, c10::ScalarType float_type,
                           const at::Tensor& earlier = {}) {
  if (array == nullptr) misconfigured("`{}` is a null pointer.", name);
  if (array->ndim < 0 || array->ndim > 64 || (array->ndim > 0 && array->shape == nullptr))
    misconfigured("`{}` has {} dimensions, or no shape.", name, array->ndim);
  const c10::IntArrayRef sizes{array->shape, static_cast<std::size_t>(array->ndim)};
  if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < 1; }) || array->data == nullptr)
    misconfigured("`{}` has no elements: its shape is {}, and its data at {}.", name, sizes.vec(), array->data);

  const auto [code, bits, lanes] = array->dtype;
  const bool is_real = code == kDLFloat;
  if ((!is_real && code != kDLInt) || (bits != 32 && bits != 64) || lanes != 1)
    misconfigured(
        "`{}` must be float32 or float64, or int32 or int64 for labels. Its dtype has code {}, {} bits and {} lanes.",
        name, code, bits, lanes);
  if (is_real && bits != 8 * c10::elementSize(float_type))
    misconfigured("`{}` is float{}, but the model computes in float{}. Change one of them.", name, bits,
                  8 * c10::elementSize(float_type));
  const DLDeviceType place = array->device.device_type;
  if (place != kDLCPU && place != kDLCUDAHost && place != kDLCUDA)
    misconfigured("`{}` must lie on kDLCPU or kDLCUDA, but its device type is {}.", name, static_cast<int>(place));

  const c10::ScalarType integer_type = bits == 32 ? c10::kInt : c10::kLong;
  const auto options = at::TensorOptions{is_real ? float_type : integer_type}.device(
      place == kDLCUDA ? c10::Device{c10::kCUDA, static_cast<c10::DeviceIndex>(array->device.device_id)}
                       : c10::Device{c10::kCPU});
  void* const data = static_cast<std::byte*>(array->data) + array->byte_offset;
  if (array->strides == nullptr) {
    const bool is_same = earlier.defined() && earlier.const_data_ptr() == data && earlier.sizes() == sizes &&
                         earlier.dtype() == options.dtype() && earlier.device() == options.device() &&
                         earlier.is_contiguous() && !earlier.requires_grad();
    return is_same ? earlier : at::from_blob(data, sizes, options);
  }
  const c10::IntArrayRef strides{array->strides, sizes.size()};
  if (std::ranges::any_of(strides, [](std::int64_t stride) { return stride < 0; }))
    misconfigured("`{}` has a negative stride, in {}.", name, strides.vec());
  return at::from_blob(data, sizes, strides, options);
}

/// Calls a model, and reports an error of LibTorch's as a mistake in the inputs.
at::Tensor tried_on(const at::Tensor& inputs, const auto& forward) {
  try {
    return forward(inputs);
  } catch (const c10::Error& error) {
    misconfigured("the model cannot take `inputs` of shape {}: {}", inputs.sizes().vec(), error.msg());
  }
}

}  // namespace fulmen::detail
