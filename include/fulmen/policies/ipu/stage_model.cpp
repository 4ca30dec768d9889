#include <algorithm>
#include <bit>
#include <iterator>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/layout.hpp>
#include <fulmen/policies/ipu/stage_model.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail::ipu {

namespace {

std::int64_t ipus_per_replica(const Options& options) {
  const std::int64_t stages = std::max<std::int64_t>(1, std::ssize(options.stages()));
  if (options.execution_strategy() == Execution::serial_phased) return 1;
  return options.execution_strategy() == Execution::parallel_phased ? std::min<std::int64_t>(2, stages) : stages;
}

/// Refuses what PopTorch refuses when it compiles, whatever the device.
void check_compilable(const Options& options, bool training) {
  const Layout layout{options};
  const std::int64_t stages = options.execution_strategy() == Execution::pipelined ? ipus_per_replica(options) : 1;
  if (layout.replicas > 64 / ipus_per_replica(options)) {
    misconfigured("[ipu] a model may use at most 64 IPUs, got {} replicas of {}. Lower replication_factor.",
                  layout.replicas, ipus_per_replica(options));
  }
  if (layout.iterations > INT32_MAX / layout.accumulation) {
    misconfigured("[ipu] device_iterations times gradient_accumulation must be below 2^31, got {} times {}.",
                  layout.iterations, layout.accumulation);
  }
  if (layout.replicas % options.input_group_size() != 0) {
    misconfigured("[ipu] input_group_size must divide replication_factor ({}), got {}.", layout.replicas,
                  options.input_group_size());
  }
  if (!training && layout.accumulation != 1) {
    misconfigured("[ipu] gradient_accumulation must be 1 for inference, got {}.", layout.accumulation);
  }
  if (training && layout.accumulation < (2 * stages) - 1) {
    misconfigured("[ipu] gradient_accumulation must be at least {} to fill a pipeline of {} stages, got {}.",
                  (2 * stages) - 1, stages, layout.accumulation);
  }
  if (!training && layout.iterations < stages) {
    misconfigured("[ipu] device_iterations must be at least {0} to fill a pipeline of {0} stages, got {1}.", stages,
                  layout.iterations);
  }
  if (options.output_mode() != OutputMode::every_n) return;
  if (stages > 1) misconfigured("[ipu] output_mode EveryN cannot be pipelined over several IPUs. Choose another mode.");
  if (layout.iterations % options.output_return_period() != 0) {
    misconfigured("[ipu] the period of output_mode EveryN must divide device_iterations ({}), got {}.",
                  layout.iterations, options.output_return_period());
  }
}

}  // namespace

void check_reservable(const Options& options, std::int64_t present) {
  const std::int64_t used = options.replication_factor() * ipus_per_replica(options);
  const auto reserved = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(used)));
  if (reserved != used && options.to_dict().at("auto_round_num_ipus") != true) {
    misconfigured("[Ipu] the number of IPUs must be a power of two, got {}. Set auto_round_num_ipus to reserve {}.",
                  used, reserved);
  }
  if (reserved > present) misconfigured("[Ipu] the model needs {} IPUs, and there are {}.", reserved, present);
  if (reserved != used) warn(fmt::format("[Ipu] reserving {} IPUs for a model that uses {}.", reserved, used));
}

std::string signature_of(const Tensors& tensors) {
  std::vector<std::string> parts;
  for (const at::Tensor& t : tensors)
    parts.push_back(fmt::format("{}{}", c10::toString(t.scalar_type()), t.sizes().vec()));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::int64_t bytes_of(const Tensors& tensors) {
  std::int64_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += tensor.numel() * tensor.element_size();
  return bytes;
}

at::Tensor device_format(const at::Tensor& input) {
  if (input.scalar_type() == at::kDouble || input.scalar_type() == at::kBFloat16) return input.to(at::kFloat);
  if (input.scalar_type() == at::kLong && !input.equal(input.clamp(INT32_MIN, INT32_MAX))) {
    misconfigured("[ipu] an int64 input holds a value that does not fit in an IPU's int32. Renumber it.");
  }
  return input;
}

Blueprint finished(Blueprint blueprint) {
  blueprint.buffers = distinct(std::move(blueprint.buffers));
  blueprint.parameters = distinct(std::move(blueprint.parameters));
  Options& options = blueprint.options = blueprint.options.clone();
  if (options.output_mode() == OutputMode::default_) {
    options.output_mode(blueprint.training ? OutputMode::final : OutputMode::all, options.output_return_period());
  }
  options.freeze();
  check_compilable(options, blueprint.training);
  return blueprint;
}

}  // namespace fulmen::detail::ipu
