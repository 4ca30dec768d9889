#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/policies/devices/cuda.hpp>
#include <fulmen/tensor/device.hpp>

namespace fulmen {

Cuda::Cuda(const CudaOptions& options) : devices_{detail::checked_devices("Cuda", {.devices = options.devices})} {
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

int Cuda::available() { return detail::visible_gpus(); }

c10::Device Cuda::device(int local_rank) const {
  const int index =
      devices_ > 1 ? index_.value_or(0) + local_rank : index_.value_or(detail::gpu_of_local_rank(local_rank));
  require(index + 1);
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)};
}

void Cuda::require(int devices) {
  if (devices <= available()) return;
  detail::misconfigured("[Cuda] needs {} CUDA device(s), but LibTorch sees {}. {}", devices, available(),
                        available() == 0
                            ? "Link a CUDA build of LibTorch and check the driver, or use Cpu or AutoDevice."
                            : "Use fewer devices or ranks, or a lower index, and check CUDA_VISIBLE_DEVICES.");
}

c10::Device AutoDevice::device(int local_rank) const {
  return std::visit([&](const auto& chosen) { return chosen.device(local_rank); }, chosen_);
}

int AutoDevice::device_count() const {
  return std::visit([](const auto& chosen) { return chosen.device_count(); }, chosen_);
}

std::optional<c10::Stream> AutoDevice::stream() const {
  const Cuda* cuda = std::get_if<Cuda>(&chosen_);
  return cuda != nullptr ? cuda->stream() : std::nullopt;
}

}  // namespace fulmen
