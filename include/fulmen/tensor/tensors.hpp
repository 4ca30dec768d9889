#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/flat_hash_map.h>

namespace fulmen::detail {

using TensorTransform = std::function<at::Tensor(const at::Tensor&)>;

/// A copy outside any graph, even where device and type are the tensor's own.
at::Tensor copy_of(const at::Tensor& tensor, c10::Device device, c10::ScalarType type);
at::Tensor copy_of(const at::Tensor& tensor, c10::Device device);
at::Tensor copy_of(const at::Tensor& tensor, c10::ScalarType type);

/// The values on the host, one after another, so that they can be read as bytes.
inline at::Tensor plain_on_host(const at::Tensor& tensor) {
  return tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous();
}

/// `const_data_ptr<T>`, for which Clang and the GCC that built LibTorch 2.7 make different symbols.
template <class T>
const T* values_of(const at::Tensor& tensor) {
  return static_cast<const T*>(tensor.const_data_ptr());
}

/// Whether its elements are real or complex floating-point numbers.
inline bool is_inexact(const at::Tensor& tensor) { return tensor.is_floating_point() || tensor.is_complex(); }

/// The same memory, with a complex number as two real ones.
at::Tensor as_real(const at::Tensor& tensor);

/// The type in which to add up values of this one: float32 or wider, and complex if it is.
c10::ScalarType at_least_float(c10::ScalarType type);

std::vector<at::Tensor> defined_only(std::vector<at::Tensor> tensors);

/// Calls `visit` with each stretch of tensors of one type and device, which a `_foreach_` operation takes in one
/// kernel.
void for_each_alike(at::TensorList tensors, const auto& visit) {
  while (!tensors.empty()) {
    const auto is_alike = [&](const at::Tensor& each) {
      return each.dtype() == tensors[0].dtype() && each.device() == tensors[0].device();
    };
    const auto count = static_cast<std::size_t>(std::ranges::find_if_not(tensors, is_alike) - tensors.begin());
    visit(tensors.slice(0, count));
    tensors = tensors.slice(count);
  }
}

/// The sum of the tensors' versions, which rises when one is changed in place.
std::int64_t count_writes(const std::vector<at::Tensor>& tensors);

/// Each tensor once, in order: a module lists a tied one under each of its names.
std::vector<at::Tensor> distinct(std::vector<at::Tensor> tensors);

std::vector<at::Tensor> tensors_except(std::vector<at::Tensor> all, const std::vector<at::Tensor>& excepted);

}  // namespace fulmen::detail
