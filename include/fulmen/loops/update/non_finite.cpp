#include <ATen/ops/zeros.h>

#include <fulmen/loops/update/non_finite.hpp>

namespace fulmen::detail {

void zero_gradients_if(const at::Tensor& flag, const std::vector<at::Tensor>& parameters) {
  const c10::AutoGradMode no_grad{false};
  const at::Tensor is_set = flag.ne(0);
  for (const at::Tensor& gradient : gradient_values(parameters)) gradient.masked_fill_(is_set.to(gradient.device()), 0);
}

void refuse_to_train_on(const RunContext& run, std::int64_t dropped) {
  misconfigured(
      "[Trainer] by step {}, {} updates in a row were dropped, since their gradients were not finite. Check the data, "
      "lower the learning rate, or find the cause with detect_anomaly. To go on regardless, set on_non_finite = "
      "NonFinite::skip.",
      run.global_step(), dropped);
}

void require_finite_weights(const RunContext& run, const std::vector<at::Tensor>& weights) {
  if (std::ranges::all_of(weights, is_finite)) return;
  misconfigured(
      "[Trainer] step {} has made the weights NaN or infinite, and this strategy cannot hold an update back. Check "
      "that batch's data or lower the learning rate, and go on from a checkpoint.",
      run.global_step());
}

at::Tensor gradients_flag(const std::vector<at::Tensor>& parameters, c10::Device device, bool is_needed) {
  const std::vector<at::Tensor> gradients = gradient_values(parameters);
  if (!gradients.empty()) return non_finite_flag(gradients);
  return is_needed ? at::zeros({}, at::TensorOptions{at::kFloat}.device(device)) : at::Tensor{};
}

}  // namespace fulmen::detail
