#pragma once

// A GPU's streams and copies, through LibTorch's interfaces for any device, so that no CUDA header is needed.

#include <exception>
#include <optional>

#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <fulmen/base/prebuilt.hpp>

namespace fulmen::detail {

inline int visible_gpus() { return at::detail::getCUDAHooks().deviceCount(); }

/// A launcher such as `srun --gpus-per-task=1` shows each process only the GPU that is its own.
inline int gpu_of_local_rank(int local_rank) { return visible_gpus() == 1 ? 0 : local_rank; }

FULMEN_DETAIL_PREBUILT c10::Stream current_stream(c10::Device gpu) {
  return c10::impl::VirtualGuardImpl{gpu.type()}.getStream(gpu);
}

/// What another thread must make current to work where this one does. Nothing if no GPU is in use.
FULMEN_DETAIL_PREBUILT std::optional<c10::Stream> stream_of_this_thread() {
  if (visible_gpus() == 0) return std::nullopt;
  const c10::Device gpu = c10::impl::VirtualGuardImpl{c10::kCUDA}.getDevice();
  if (!at::detail::getCUDAHooks().hasPrimaryContext(gpu.index())) return std::nullopt;  // asking would start CUDA
  return current_stream(gpu);
}

/// Makes `later` wait for what `earlier` has been given so far. The host goes on.
FULMEN_DETAIL_PREBUILT void order_streams(c10::Stream earlier, c10::Stream later) {
  c10::Event done{earlier.device_type()};
  done.record(earlier);
  done.block(later);
}

/// Makes a GPU current, and a stream of it if one is given. Work on that stream comes after what the caller's stream
/// has been given before, and before what it is given afterwards.
class [[nodiscard]] DeviceScope {
 public:
  DeviceScope(c10::Device device, const std::optional<c10::Stream>& stream) {
    if (device.is_cuda()) enter(device, stream);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

  ~DeviceScope() {
    if (entered_) leave();
  }

 private:
  struct Guards {
    explicit Guards(c10::Device gpu) : device{gpu} {}
    c10::DeviceGuard device;
    c10::OptionalStreamGuard stream;
  };

  FULMEN_DETAIL_PREBUILT void enter(c10::Device gpu, const std::optional<c10::Stream>& stream) {
    entered_.emplace(gpu);
    if (!stream || *stream == current_stream(gpu)) return;
    order_streams(current_stream(gpu), *stream);
    entered_->stream.reset_stream(*stream);
  }

  FULMEN_DETAIL_PREBUILT void leave() noexcept {
    try {
      if (const auto own = entered_->stream.current_stream()) order_streams(*own, *entered_->stream.original_stream());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed says so at its next use
    }
  }

  std::optional<Guards> entered_;
};

/// Whether the tensor can go to the device through pinned memory. From other memory a copy may make the host wait.
inline bool can_upload(const at::Tensor& tensor, c10::Device device) {
  return device.is_cuda() && tensor.is_cpu() && tensor.layout() == c10::kStrided && !tensor.requires_grad() &&
         !tensor.is_quantized() && !tensor.is_nested();
}

/// A copy on the device, on its current stream, for which the host does not wait.
FULMEN_DETAIL_PREBUILT at::Tensor upload(const at::Tensor& tensor, c10::Device device) {
  // A copy to the host must block, or it could be read before it has arrived.
  if (!can_upload(tensor, device)) return tensor.to(device, /*non_blocking=*/!device.is_cpu());
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
  return dense.pin_memory().to(device, /*non_blocking=*/true);
}

/// Copies on a stream of its own. The host runs ahead of a GPU, so a batch arrives while the one before it computes.
class Uploader {
 public:
  FULMEN_DETAIL_PREBUILT at::Tensor operator()(const at::Tensor& tensor, c10::Device device) {
    if (!can_upload(tensor, device)) return upload(tensor, device);
    if (!stream_) stream_ = c10::impl::VirtualGuardImpl{device.type()}.getStreamFromGlobalPool(device);
    const c10::Stream computing = current_stream(device);
    const c10::StreamGuard copying{*stream_};
    at::Tensor copy = upload(tensor, device);
    order_streams(*stream_, computing);
    copy.record_stream(computing);  // or the next copy could get its memory while the step still reads it
    return copy;
  }

 private:
  std::optional<c10::Stream> stream_;
};

/// A copy to the host that is under way.
class Download {
 public:
  explicit Download(const at::Tensor& tensor) : copy_{tensor.to(c10::kCPU, /*non_blocking=*/tensor.is_cuda())} {
    if (tensor.is_cuda()) arrival_.emplace(c10::kCUDA).record(current_stream(tensor.device()));
  }

  [[nodiscard]] bool has_arrived() const { return !arrival_ || arrival_->query(); }

  /// It waits if need be.
  [[nodiscard]] const at::Tensor& get() const {
    if (!has_arrived()) arrival_->synchronize();
    return copy_;
  }

 private:
  at::Tensor copy_;
  std::optional<c10::Event> arrival_;
};

}  // namespace fulmen::detail
