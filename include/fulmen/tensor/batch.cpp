#include <fulmen/tensor/batch.hpp>

namespace fulmen::detail {

c10::ScalarType cast_type(const at::Tensor& tensor, c10::ScalarType type) {
  if (tensor.is_complex() && type == c10::kDouble) return c10::kComplexDouble;
  return tensor.is_floating_point() ? type : tensor.scalar_type();
}

}  // namespace fulmen::detail
