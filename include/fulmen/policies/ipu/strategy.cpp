#include <algorithm>
#include <system_error>

#include <fmt/format.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/memory.hpp>
#include <fulmen/policies/ipu/strategy.hpp>

namespace fulmen {

namespace {

/// The host may sum or average the losses that the device has trained on, but can no longer change them.
void check_loss_unchanged(const at::Tensor& loss, const at::Tensor& trained_on) {
  const auto equals = [&](const at::Tensor& other) {
    return loss.numel() == other.numel() &&
           loss.flatten().to(c10::kDouble).allclose(other.flatten().to(c10::kDouble), 1e-3, 0, /*equal_nan=*/true);
  };
  if (!loss.requires_grad() && (equals(trained_on) || equals(trained_on.mean()) || equals(trained_on.sum()))) return;
  detail::misconfigured(
      "[IpuStrategy] training_step_end changes the loss, but the device has made its updates by then. Compute the "
      "whole loss in training_step.");
}

}  // namespace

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
  if (trained_on_.defined()) check_loss_unchanged(loss, std::exchange(trained_on_, {}));
}

ipu::Options IpuStrategy::or_default(const std::optional<ipu::Options>& manual) const {
  return manual ? *manual : ipu::Options{}.device_iterations(std::max<std::int64_t>(1, device_iterations_));
}

ipu::Options IpuStrategy::profiled(const ipu::Options& options) const {
  return report_dir_ ? options.clone().enable_profiling(report_place_.shown()) : options;
}

void IpuStrategy::StageOptions::reconcile(std::int64_t devices, std::int64_t accumulation) {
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

void IpuStrategy::make_report_folder() {
  report_place_ = detail::FixedPath{*report_dir_};
  std::error_code error;
  std::filesystem::create_directories(*report_dir_, error);
  if (error) throw IoError{*report_dir_, fmt::format("cannot create autoreport_dir: {}", error.message())};
}

void IpuStrategy::add_to_report(const detail::ipu::ModelKey& key, const ipu::Usage& usage,
                                const ipu::Options& options) {
  if (usage.calls == 0) return;
  const std::string name =
      fmt::format("{}{}{}", key.stage, key.loader > 0 ? fmt::format(", loader {}", key.loader) : "",
                  key.tail_rows > 0 ? fmt::format(", leftover batch of {}", key.tail_rows) : "");
  const bool training = key.stage == Stage::fit;
  report_[name] = {{"model_name", options.to_dict().value("model_name", training ? "training" : "inference")},
                   {"calls", usage.calls},
                   {"micro_batches", usage.micro_batches},
                   {"updates", usage.updates},
                   {"seconds", {{"total", usage.seconds}, {"slowest_call", usage.slowest_call_seconds}}},
                   {"bytes",
                    {{"parameters_per_replica", usage.parameter_bytes},
                     {"buffers_per_replica", usage.buffer_bytes},
                     {"inputs_per_call", usage.input_bytes},
                     {"outputs_per_call", usage.output_bytes}}},
                   {"options", options.to_dict()}};
}

void IpuStrategy::write_report(std::string_view runtime) const {
  const nlohmann::json report{
      {"about", fmt::format("Measured on {}. This is JSON, not a Poplar profile: PopVision cannot open "
                            "it, and its figures do not predict an IPU's.",
                            runtime)},
      {"process_peak_resident_bytes", detail::peak_resident_bytes()},
      {"stages", report_}};
  detail::write_text_file(report_place_.shown() / "profile.pop", report.dump(2) + '\n');
}

}  // namespace fulmen
