#include <unordered_set>

#include <c10/core/GradMode.h>

#include <fulmen/policies/precision/cast.hpp>
#include <fulmen/tensor/running_norm.hpp>

namespace fulmen::detail {

void cast_module(torch::nn::Module& module, c10::ScalarType type) {
  const c10::AutoGradMode no_grad{false};
  std::unordered_set<const c10::TensorImpl*> kept;
  module.apply([&](torch::nn::Module& each) {
    if (each.as<RunningNormImpl>() == nullptr) return;
    for (const at::Tensor& statistic : each.buffers()) kept.insert(statistic.unsafeGetTensorImpl());
  });
  for (const auto& tensors : {module.parameters(), module.buffers()}) {
    for (const at::Tensor& tensor : tensors) {
      const c10::ScalarType wanted = cast_type(tensor, type);
      if (wanted == tensor.scalar_type() || kept.contains(tensor.unsafeGetTensorImpl())) continue;
      tensor.mutable_grad().reset();
      tensor.set_data(tensor.to(wanted));
    }
  }
}

}  // namespace fulmen::detail
