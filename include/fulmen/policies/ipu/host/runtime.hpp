#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include <c10/util/FunctionRef.h>

#include <fulmen/policies/ipu/host/buffers.hpp>
#include <fulmen/policies/ipu/runtime.hpp>

namespace fulmen::detail::ipu {

/// One stage's model on the host.
class HostExecutable {
 public:
  using Forward = c10::function_ref<Tensors(const Tensors&)>;

  explicit HostExecutable(const Blueprint& blueprint);

  Tensors run(Call& call, auto&& forward, auto&& update) {
    return run_call(call, [&](const Tensors& inputs) -> Tensors { return forward(inputs); }, [&] { update(); });
  }

  void detach() { buffers_.detach(); }

 private:
  Tensors run_call(Call& call, Forward forward, c10::function_ref<void()> update);

  Blueprint blueprint_;
  ReplicaBuffers buffers_;
};

/// Warns of each option that changes results on an IPU and not here, unless it is among those already `said`.
void warn_of_unemulated(const Options& options, std::set<std::string>& said);

void check_one_process(const Options& training);

}  // namespace fulmen::detail::ipu

namespace fulmen::ipu {

/// The host model: a `Runtime` that emulates IPUs on the CPU.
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
