#include <algorithm>

#include <fulmen/base/checks.hpp>
#include <fulmen/policies/ipu/strategy.hpp>

namespace fulmen {

IpuStrategy::IpuStrategy() : IpuStrategy(IpuStrategyOptions{}) {}

IpuStrategy::IpuStrategy(const IpuStrategyOptions& options)
    : device_iterations_{options.device_iterations},
      inference_{.options = or_default(options.inference_opts),
                 .manual = options.inference_opts.has_value(),
                 .training = false},
      training_{
          .options = or_default(options.training_opts), .manual = options.training_opts.has_value(), .training = true} {
  detail::OptionChecks{"IpuStrategy"}.at_least("device_iterations", options.device_iterations, 1);
  if (options.autoreport) report_dir_ = options.autoreport_dir.empty() ? "." : options.autoreport_dir;
}

void IpuStrategy::on_train_epoch_start(const RunContext& run) const { detail::ipu::check_no_schedule(run, 1); }

void IpuStrategy::backward(const RunContext& /*run*/, const at::Tensor& loss, const BackwardOptions& /*options*/) {
  if (trained_on_.defined()) detail::ipu::check_loss_unchanged(loss, std::exchange(trained_on_, {}));
}

ipu::Options IpuStrategy::or_default(const std::optional<ipu::Options>& manual) const {
  return manual ? *manual : ipu::Options{}.device_iterations(std::max<std::int64_t>(1, device_iterations_));
}

ipu::Options IpuStrategy::profiled(const ipu::Options& options) const {
  return report_dir_ ? options.clone().enable_profiling(report_place_.shown()) : options;
}

}  // namespace fulmen
