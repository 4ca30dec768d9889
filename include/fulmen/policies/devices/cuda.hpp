#pragma once

#include <concepts>
#include <optional>
#include <variant>

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <fulmen/policies/devices/cpu.hpp>
#include <fulmen/protocol/policy_concepts.hpp>

namespace fulmen {

// [options]
/// Which GPUs `Cuda` uses.
struct CudaOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count devices = 1;                    ///< More than one needs a strategy that spreads the work.
  std::optional<Count> index{};         ///< The first of them. By default the local rank, or the only visible GPU.
  std::optional<c10::Stream> stream{};  ///< A run works on this stream and its GPU, in place of the current stream.
};
// [/options]

/// Computes on NVIDIA GPUs. Constructing it throws `MisconfigurationError` if there are too few.
class Cuda {
 public:
  Cuda() : Cuda(CudaOptions{}) {}
  explicit Cuda(const CudaOptions& options);
  template <std::same_as<AcceleratorOptions> Options>
  explicit Cuda(const Options& options) : Cuda(CudaOptions{.devices = options.devices}) {}

  /// The GPUs that LibTorch sees.
  [[nodiscard]] static int available();

  /// The GPU of a rank of this machine or, with several `devices`, of a replica.
  [[nodiscard]] c10::Device device(int local_rank) const;

  /// The devices asked for.
  [[nodiscard]] int device_count() const { return devices_; }
  /// The stream that was given.
  [[nodiscard]] std::optional<c10::Stream> stream() const {
    return stream_.device().is_cuda() ? std::optional{stream_} : std::nullopt;
  }

 private:
  static void require(int devices);

  int devices_;
  std::optional<int> index_;
  // A CPU stream stands for none, since GCC warns of uninitialized memory when it copies an empty optional stream.
  c10::Stream stream_{c10::Stream::DEFAULT, c10::Device{c10::kCPU}};
};

/// `Cuda` if the machine has a GPU, and `Cpu` otherwise.
class AutoDevice {
 public:
  AutoDevice() : AutoDevice(AcceleratorOptions{}) {}
  explicit AutoDevice(const AcceleratorOptions& options)
      : chosen_{Cuda::available() > 0 ? Choice{Cuda{options}} : Choice{Cpu{options}}} {}
  /// Uses the accelerator that your program has chosen.
  template <class Chosen>
    requires std::same_as<Chosen, Cpu> || std::same_as<Chosen, Cuda>
  explicit AutoDevice(Chosen chosen) : chosen_{chosen} {}

  /// The chosen accelerator's device.
  [[nodiscard]] c10::Device device(int local_rank) const;
  /// The devices asked for.
  [[nodiscard]] int device_count() const;

  /// The stream that `Cuda` was given.
  [[nodiscard]] std::optional<c10::Stream> stream() const;

 private:
  using Choice = std::variant<Cpu, Cuda>;
  Choice chosen_;
};

}  // namespace fulmen
