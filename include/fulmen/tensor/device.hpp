#pragma once

#include <optional>

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

// A GPU's streams and copies, through LibTorch's interfaces for any device, so that no CUDA header is needed.

namespace fulmen::detail {

int visible_gpus();

/// A launcher such as `srun --gpus-per-task=1` shows each process only the GPU that is its own.
inline int gpu_of_local_rank(int local_rank) { return visible_gpus() == 1 ? 0 : local_rank; }

c10::Stream current_stream(c10::Device gpu);

/// The current stream, for handing to a worker thread. Nothing if no GPU is in use.
std::optional<c10::Stream> stream_of_this_thread();

/// Makes `later` wait for what `earlier` has been given so far. The host goes on.
void order_streams(c10::Stream earlier, c10::Stream later);

/// Makes a GPU current, and a stream of it if one is given. Work on that stream is ordered between the earlier and the
/// later work of the caller's stream. For another kind of device it does nothing.
class [[nodiscard]] DeviceScope {
 public:
  DeviceScope(c10::Device gpu, const std::optional<c10::Stream>& stream);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  struct Guards {
    explicit Guards(c10::Device gpu) : device{gpu} {}
    c10::DeviceGuard device;
    c10::OptionalStreamGuard stream;
  };

  std::optional<Guards> entered_;
};

/// A copy on the device, on its current stream, for which the host does not wait.
at::Tensor upload(const at::Tensor& tensor, c10::Device device);

/// Copies on a stream of its own. The host runs ahead of a GPU, so a batch arrives while the one before it computes.
class Uploader {
 public:
  at::Tensor operator()(const at::Tensor& tensor, c10::Device device);

 private:
  std::optional<c10::Stream> stream_;
};

/// A copy to the host that is under way.
class Download {
 public:
  explicit Download(const at::Tensor& tensor);

  [[nodiscard]] bool has_arrived() const { return !arrival_ || arrival_->query(); }

  /// Waits until the copy has arrived.
  [[nodiscard]] const at::Tensor& get() const;

 private:
  at::Tensor copy_;
  std::optional<c10::Event> arrival_;
};

}  // namespace fulmen::detail
