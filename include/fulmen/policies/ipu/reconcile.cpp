#include <string_view>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/reconcile.hpp>

namespace fulmen::detail::ipu {

void StageOptions::reconcile(std::int64_t devices, std::int64_t accumulation) {
  const std::string_view name = training ? "training_opts" : "inference_opts";
  if (manual && options.replication_factor() != devices) {
    warn(fmt::format("[IpuStrategy] {} has replication_factor {}, but the accelerator has devices = {}. Using {}.",
                     name, options.replication_factor(), devices, devices));
  }
  if (const auto own = options.training.gradient_accumulation(); manual && own != accumulation) {
    warn(training ? fmt::format("[IpuStrategy] training_opts has gradient_accumulation {}, but the trainer has "
                                "accumulate_grad_batches = {}. Using {}; set accumulate_grad_batches to change it.",
                                own, accumulation, accumulation)
                  : fmt::format("[IpuStrategy] inference_opts has gradient_accumulation {}, but inference "
                                "accumulates nothing. Using 1.",
                                own));
  }
  options = options.clone().replication_factor(devices);
  options.training.gradient_accumulation(accumulation);
  options.freeze();
}

}  // namespace fulmen::detail::ipu
