#pragma once

#include <concepts>
#include <optional>

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/protocol/accelerator.hpp>
#include <fulmen/tensor/device.hpp>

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
  explicit Cuda(const CudaOptions& options) : devices_{detail::checked_devices("Cuda", {.devices = options.devices})} {
    detail::OptionChecks{"Cuda"}.within("index", options.index, 0, 127);
    if (options.index) index_ = static_cast<int>(*options.index);
    if (options.stream) {
      stream_ = *options.stream;
      if (!stream_.device().is_cuda() || index_.value_or(stream_.device_index()) != stream_.device_index()) {
        detail::misconfigured("[Cuda] the stream is one of {}. Pass a stream of the GPU to use, and leave index out.",
                              stream_.device().str());
      }
      index_ = stream_.device_index();
    }
    require(index_.value_or(0) + devices_);
  }
  template <std::same_as<AcceleratorOptions> Options>
  explicit Cuda(const Options& options) : Cuda(CudaOptions{.devices = options.devices}) {}

  /// The GPUs that LibTorch sees.
  [[nodiscard]] static int available() { return detail::visible_gpus(); }

  /// The GPU of a rank of this machine or, with several `devices`, of a replica.
  [[nodiscard]] c10::Device device(int local_rank) const {
    const int index =
        devices_ > 1 ? index_.value_or(0) + local_rank : index_.value_or(detail::gpu_of_local_rank(local_rank));
    require(index + 1);
    return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
  }

  /// The devices asked for.
  [[nodiscard]] int device_count() const { return devices_; }
  /// The stream that was given.
  [[nodiscard]] std::optional<c10::Stream> stream() const {
    return stream_.device().is_cuda() ? std::optional{stream_} : std::nullopt;
  }

 private:
  static void require(int devices) {
    if (devices <= available()) return;
    detail::misconfigured("[Cuda] needs {} CUDA device(s), but LibTorch sees {}. {}", devices, available(),
                          available() == 0
                              ? "Link a CUDA build of LibTorch and check the driver, or use Cpu or AutoDevice."
                              : "Use fewer devices or ranks, or a lower index, and check CUDA_VISIBLE_DEVICES.");
  }

  int devices_;
  std::optional<int> index_;
  // The CPU's stands for none. GCC warns of uninitialized memory when it copies an empty optional one.
  c10::Stream stream_{c10::Stream::DEFAULT, c10::Device{c10::kCPU}};
};

}  // namespace fulmen
