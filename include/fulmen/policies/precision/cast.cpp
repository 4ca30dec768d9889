#include <c10/core/GradMode.h>

#include <fulmen/policies/precision/cast.hpp>

namespace fulmen::detail {

void cast_module(torch::nn::Module& module, c10::ScalarType type) {
  const c10::AutoGradMode no_grad{false};
  for (const auto& tensors : {module.parameters(), module.buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      const c10::ScalarType wanted = cast_type(tensor, type);
      if (wanted == tensor.scalar_type()) continue;
      tensor.mutable_grad().reset();
      tensor.set_data(tensor.to(wanted));
    }
  }
}

}  // namespace fulmen::detail
