#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/host/runtime.hpp>
#include <fulmen/policies/ipu/layout.hpp>
#include <fulmen/policies/ipu/runtime.hpp>

namespace fulmen::detail::ipu {

/// The types and shapes, as errors print them.
std::string signature_of(const Tensors& tensors);

std::int64_t bytes_of(const Tensors& tensors);

/// Refuses a number of IPUs that hardware cannot reserve.
void check_reservable(const Options& options, std::int64_t present);

/// An IPU has no float64, bfloat16 or int64. LibTorch's losses want int64, so those only have to fit in int32.
at::Tensor device_format(const at::Tensor& input);

/// The blueprint as a runtime gets it: each tensor once, and private, frozen options with the output mode chosen.
Blueprint finished(Blueprint blueprint);

}  // namespace fulmen::detail::ipu

namespace fulmen::ipu {

/// What a stage model has measured.
struct Usage {
  std::int64_t calls = 0;            ///< calls that returned
  std::int64_t micro_batches = 0;    ///< on all replicas together
  std::int64_t updates = 0;          ///< optimizer steps
  double seconds = 0;                ///< wall-clock time in those calls
  double slowest_call_seconds = 0;   ///< the longest of them
  std::int64_t parameter_bytes = 0;  ///< of one replica
  std::int64_t buffer_bytes = 0;     ///< of one replica
  std::int64_t input_bytes = 0;      ///< of one call
  std::int64_t output_bytes = 0;     ///< of one call
};

/// One stage's model on a device. It corresponds to `poptorch.trainingModel` or `inferenceModel`. Its first call
/// builds it and fixes the shapes and types of its inputs.
template <Runtime Device = HostRuntime>
class StageModel {
 public:
  explicit StageModel(Blueprint blueprint, Device device = {})
      : blueprint_{detail::ipu::finished(std::move(blueprint))}, device_{std::move(device)} {
    if constexpr (Device::is_hardware) detail::ipu::check_reservable(options(), device_.device_count());
    usage_.parameter_bytes = detail::ipu::bytes_of(blueprint_.parameters);
    usage_.buffer_bytes = detail::ipu::bytes_of(blueprint_.buffers);
  }

  /// Its own frozen options.
  [[nodiscard]] const Options& options() const { return blueprint_.options; }

  /// What it has measured so far.
  [[nodiscard]] const Usage& usage() const { return usage_; }

  /// Runs a combined batch: `forward` on each micro-batch and, when training, `update` after each device iteration.
  Tensors run(Call& call, auto&& forward, auto&& update) {
    const auto start = std::chrono::steady_clock::now();
    admit(call.inputs);
    call.updates = 0;
    Tensors outputs = executable_->run(call, forward, update);
    record(call, outputs, std::chrono::steady_clock::now() - start);
    return outputs;
  }

  /// Frees the device for another stage. Replicas then start again from the host's buffers.
  void detach() {
    if (executable_) executable_->detach();
  }

 private:
  void admit(Tensors& inputs) {
    const detail::ipu::Layout layout{options()};
    for (at::Tensor& input : inputs) {
      input = detail::ipu::device_format(input);
      if (input.dim() == 0 || (input.size(0) > 0 && input.size(0) % layout.slots() == 0)) continue;
      detail::misconfigured(
          "[ipu] a call's rows must be a multiple of {} (device_iterations {} x gradient_accumulation {} x {} input "
          "groups), got {}.",
          layout.slots(), layout.iterations, layout.accumulation, layout.groups, input.size(0));
    }
    const std::string signature = detail::ipu::signature_of(inputs);
    if (!executable_) {
      executable_.emplace(device_.build(blueprint_));
      signature_ = signature;
    }
    if (signature != signature_) {
      detail::misconfigured("[ipu] the first call fixed the inputs as {}, got {}. Pad the batches to one shape.",
                            signature_, signature);
    }
    if (options().connection_type() == ConnectionType::never) {
      detail::misconfigured("[ipu] connection_type is Never, so the model compiles but cannot run. Use Always.");
    }
  }

  void record(const Call& call, const Tensors& outputs, std::chrono::duration<double> time) {
    const detail::ipu::Layout layout{options()};
    ++usage_.calls;
    usage_.micro_batches += layout.iterations * layout.accumulation * layout.replicas;
    usage_.updates += call.updates;
    usage_.seconds += time.count();
    usage_.slowest_call_seconds = std::max(usage_.slowest_call_seconds, time.count());
    usage_.input_bytes = detail::ipu::bytes_of(call.inputs);
    usage_.output_bytes = detail::ipu::bytes_of(outputs);
  }

  Blueprint blueprint_;
  Device device_;
  std::optional<typename Device::Executable> executable_;
  std::string signature_;
  Usage usage_;
};

}  // namespace fulmen::ipu
