#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include <fulmen/policies/ipu/host/runtime.hpp>
#include <fulmen/policies/ipu/models.hpp>
#include <fulmen/policies/ipu/precision.hpp>
#include <fulmen/policies/ipu/strategy.hpp>
#include <fulmen/protocol/policy_concepts.hpp>

namespace fulmen {

/// An IPU accelerator on any `ipu::Runtime`. `devices` is the number of replicas.
template <ipu::Runtime Device>
class BasicIpu {
 public:
  using runtime_type = Device;                 ///< What runs the stage models.
  using default_strategy = IpuStrategy;        ///< The only strategy.
  using default_precision = IpuPrecision<32>;  ///< The other is `IpuPrecision<16>`.
  /// It takes no other policies than its own.
  template <class A, class S, class P>
  static constexpr bool works_with = std::derived_from<S, IpuStrategy> &&
                                     (std::derived_from<P, IpuPrecision<16>> || std::derived_from<P, IpuPrecision<32>>);

  BasicIpu() : BasicIpu(AcceleratorOptions{}) {}
  explicit BasicIpu(const AcceleratorOptions& options, Device runtime = {})
      : devices_{detail::checked_devices(Device::is_hardware ? "Ipu" : "EmulatedIpu", options)},
        runtime_{std::move(runtime)} {
    if (devices_ <= runtime_.device_count()) return;
    if (!Device::is_hardware) {
      detail::misconfigured("[EmulatedIpu] devices must be at most {}, got {}.", runtime_.device_count(), devices_);
    }
    detail::misconfigured(
        "[Ipu] requires IPU devices: {} asked for, {} found ({}). To run the same program on the "
        "host, use EmulatedIpu.",
        devices_, runtime_.device_count(), Device::name);
  }

  /// The host, where the weights and batches are between calls.
  [[nodiscard]] c10::Device device(int /*local_rank*/) const { return c10::kCPU; }
  /// The devices asked for.
  [[nodiscard]] int device_count() const { return devices_; }

  /// A stage's model, from `on_fit_start` or the start of evaluation until teardown; otherwise null. Only a fit has one
  /// for `Stage::fit`.
  [[nodiscard]] const ipu::StageModel<Device>* model(Stage stage) const {
    return models_ && models_->all().contains({stage}) ? &models_->all().at({stage}) : nullptr;
  }

 private:
  friend class IpuStrategy;

  int devices_;
  Device runtime_;
  std::optional<detail::ipu::Models<Device>> models_;
};

namespace detail::ipu {

/// The hardware runtime that ships. Graphcore's SDK has no C++ interface to LibTorch, so it finds no device.
struct NoPoplar {
  struct Executable {
    Tensors run(Call& /*call*/, auto&& /*forward*/, auto&& /*update*/) { misconfigured("[Ipu] {}.", name); }
    void detach() {}
  };
  static constexpr std::string_view name = "this build has no runtime for IPU hardware";
  static constexpr bool is_hardware = true;

  [[nodiscard]] std::int64_t device_count() const { return 0; }
  [[nodiscard]] Executable build(const Blueprint& /*blueprint*/) const { return {}; }
};

}  // namespace detail::ipu

/// IPUs emulated on the CPU. They show the same batching, updates and outputs, at the host's speed.
struct EmulatedIpu : BasicIpu<ipu::HostRuntime> {
  using BasicIpu::BasicIpu;
};

/// Real IPUs, for which no runtime ships. Constructing it throws `MisconfigurationError`, and it never falls back.
struct Ipu : BasicIpu<detail::ipu::NoPoplar> {
  using BasicIpu::BasicIpu;
};

}  // namespace fulmen
