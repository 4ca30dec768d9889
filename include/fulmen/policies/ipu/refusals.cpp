#include <fulmen/policies/ipu/refusals.hpp>

namespace fulmen::detail::ipu {

void check_no_schedule(const RunContext& run, std::int64_t accumulation) {
  if (run.accumulation_schedule() == AccumulationSchedule{{0, accumulation}}) return;
  misconfigured(
      "[IpuStrategy] IPUs do not support an accumulation schedule. Set accumulate_grad_batches to an integer.");
}

void check_loss_unchanged(const at::Tensor& loss, const at::Tensor& trained_on) {
  const auto equals = [&](const at::Tensor& other) {
    return loss.numel() == other.numel() &&
           loss.flatten().to(c10::kDouble).allclose(other.flatten().to(c10::kDouble), 1e-3, 0, /*equal_nan=*/true);
  };
  if (!loss.requires_grad() && (equals(trained_on) || equals(trained_on.mean()) || equals(trained_on.sum()))) return;
  misconfigured(
      "[IpuStrategy] training_step_end changes the loss, but the device has made its updates by then. Compute the "
      "whole loss in training_step.");
}

}  // namespace fulmen::detail::ipu
