#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include <fulmen/policies/ipu/host/buffers.hpp>
#include <fulmen/policies/ipu/host/generator.hpp>
#include <fulmen/policies/ipu/host/gradients.hpp>
#include <fulmen/policies/ipu/host/outputs.hpp>
#include <fulmen/policies/ipu/layout.hpp>
#include <fulmen/policies/ipu/runtime.hpp>

namespace fulmen::detail::ipu {

/// The loop that an IPU runs within one call, with the replicas taking turns.
class HostExecutable {
 public:
  explicit HostExecutable(const Blueprint& blueprint);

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
  static Tensors copy(const Tensors& inputs);

  /// A step's micro-batches, one for each input group.
  [[nodiscard]] std::vector<Tensors> read(const Call& call, std::int64_t step) const;

  void finish_micro_batch(const Tensors& results, const Call& call) const;

  /// Turns the summed, scaled gradients into those of the update. False if there must be none.
  bool reduce(const Tensors& gradients, Call& call) const;

  void check_finite(const Tensors& tensors, std::string_view what) const;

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
