#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/randn_like.h>
#include <ATen/ops/zeros_like.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/host/buffers.hpp>
#include <fulmen/policies/ipu/host/generator.hpp>
#include <fulmen/policies/ipu/host/gradients.hpp>
#include <fulmen/policies/ipu/host/outputs.hpp>
#include <fulmen/policies/ipu/host/unemulated.hpp>
#include <fulmen/policies/ipu/layout.hpp>
#include <fulmen/policies/ipu/runtime.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/finite.hpp>

namespace fulmen::detail::ipu {

/// The loop that an IPU runs within one call, with the replicas taking turns.
class HostExecutable {
 public:
  explicit HostExecutable(const Blueprint& blueprint)
      : blueprint_{blueprint},
        layout_{blueprint.options},
        buffers_{blueprint.buffers, blueprint.options},
        synthetic_(blueprint.options.to_dict().value("syntheticDataMode", Json(0))),
        scales_loss_{blueprint.half && blueprint.options.training.automatic_loss_scaling()},
        checks_values_{blueprint.options.precision.floating_point_exceptions()} {
    if (blueprint.training) check_one_process(blueprint.options);
  }

  Tensors run(Call& call, auto&& forward, auto&& update) {
    const DeviceGenerator generator{blueprint_.options.random_seed(), call.index};
    Outputs outputs{blueprint_.options, layout_};
    buffers_.attach();
    const auto iterate = [&](std::int64_t iteration) {
      for (auto step = iteration * layout_.accumulation; step < (iteration + 1) * layout_.accumulation; ++step) {
        const std::vector<Tensors> inputs = read(call, step);
        for (std::int64_t replica = 0; replica < layout_.replicas; ++replica) {
          const auto turn = buffers_.turn(replica);
          const Tensors results = forward(copy(inputs[static_cast<std::size_t>(layout_.group_of(replica))]));
          finish_micro_batch(results, call);
          outputs.add(step, replica, results);
        }
      }
      buffers_.check_constant();
    };
    for (std::int64_t iteration = 0; iteration < layout_.iterations; ++iteration) {
      if (blueprint_.training) {
        const Gradients gradients{blueprint_.parameters};
        iterate(iteration);
        if (!reduce(gradients.present(), call)) continue;
        update();
        ++call.updates;
      } else {
        iterate(iteration);
      }
    }
    buffers_.end_call();
    return outputs.result();
  }

  void detach() { buffers_.detach(); }

 private:
  /// Each replica may change its inputs in place, unseen by the host and by the rest of its group.
  static Tensors copy(const Tensors& inputs) {
    return map_tensors(inputs, [](const at::Tensor& input) { return input.clone(); });
  }

  /// A step's micro-batches, one for each input group.
  [[nodiscard]] std::vector<Tensors> read(const Call& call, std::int64_t step) const {
    std::vector<Tensors> groups;
    for (std::int64_t slot = step * layout_.groups; slot < (step + 1) * layout_.groups; ++slot) {
      groups.push_back(map_tensors(call.inputs, [&](const at::Tensor& input) {
        const std::int64_t rows = input.dim() > 0 ? input.size(0) / layout_.slots() : 0;
        at::Tensor part = input.dim() > 0 ? input.narrow(0, slot * rows, rows) : input;
        if (synthetic_ != 1 && synthetic_ != 2) return part;
        // Noise is no valid label or index, so whole numbers become 0.
        return synthetic_ == 2 && part.is_floating_point() ? at::randn_like(part) : at::zeros_like(part);
      }));
    }
    return groups;
  }

  void finish_micro_batch(const Tensors& results, const Call& call) const {
    check_finite(results, "an output");
    if (!blueprint_.training) return;
    if (results.empty() || results[0].numel() != 1) {
      misconfigured(
          "[ipu] training_step must return a loss with one element for every micro-batch: a device cannot skip one.");
    }
    (call.loss_scale == 1 ? results[0] : results[0] * call.loss_scale).backward();
  }

  /// Turns the summed, scaled gradients into those of the update. False if there must be none.
  bool reduce(const Tensors& gradients, Call& call) const {
    double divisor = call.loss_scale;
    if (scales_loss_) {
      call.loss_scale = next_loss_scale(call.loss_scale, gradients);
      // An IPU would saturate; here infinity would ruin the weights.
      if (!std::ranges::all_of(stored_values(gradients), is_finite)) return false;
    }
    check_finite(gradients, "a gradient");
    const Options& options = blueprint_.options;
    if (options.training.accumulation_and_replication_reduction_type() == ReductionType::mean) {
      divisor *= static_cast<double>(layout_.accumulation * layout_.replicas);
    }
    const at::NoGradGuard no_grad;
    for (const at::Tensor& gradient : gradients) gradient.div_(divisor);
    return true;
  }

  void check_finite(const Tensors& tensors, std::string_view what) const {
    if (!checks_values_ || std::ranges::all_of(stored_values(tensors), is_finite)) return;
    throw FloatingPointError{fmt::format("[ipu] floating-point exception: {} is infinite or not a number.", what)};
  }

  Blueprint blueprint_;
  Layout layout_;
  ReplicaBuffers buffers_;
  Json synthetic_;  // PopART's mode: 1 is zeros and 2 is noise
  bool scales_loss_;
  bool checks_values_;
};

}  // namespace fulmen::detail::ipu

namespace fulmen::ipu {

/// The host model: a `Runtime` that computes on the CPU, with LibTorch, what IPUs would compute.
struct HostRuntime {
  /// Runs the calls of one stage.
  using Executable = detail::ipu::HostExecutable;
  /// For messages and reports.
  static constexpr std::string_view name = "fulmen's host model: LibTorch on the CPU, no IPU";
  /// Any number of replicas up to `device_count()` will do.
  static constexpr bool is_hardware = false;

  /// As many as one model may use.
  [[nodiscard]] std::int64_t device_count() const { return 64; }

  /// Nothing is compiled.
  [[nodiscard]] Executable build(const Blueprint& blueprint) const { return Executable{blueprint}; }
};

}  // namespace fulmen::ipu
