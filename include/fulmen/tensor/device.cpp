#include <exception>

#include <ATen/detail/CUDAHooksInterface.h>

#include <fulmen/tensor/device.hpp>

namespace fulmen::detail {

namespace {

/// Whether the tensor can go to the device through pinned memory. From other memory a copy may make the host wait.
bool can_upload(const at::Tensor& tensor, c10::Device device) {
  return device.is_cuda() && tensor.is_cpu() && tensor.layout() == c10::kStrided && !tensor.requires_grad() &&
         !tensor.is_quantized() && !tensor.is_nested();
}

}  // namespace

int visible_gpus() { return at::detail::getCUDAHooks().deviceCount(); }

c10::Stream current_stream(c10::Device gpu) { return c10::impl::VirtualGuardImpl{gpu.type()}.getStream(gpu); }

std::optional<c10::Stream> stream_of_this_thread() {
  if (visible_gpus() == 0) return std::nullopt;
  const c10::Device gpu = c10::impl::VirtualGuardImpl{c10::kCUDA}.getDevice();
  if (!at::detail::getCUDAHooks().hasPrimaryContext(gpu.index())) return std::nullopt;  // asking would start CUDA
  return current_stream(gpu);
}

void order_streams(c10::Stream earlier, c10::Stream later) {
  c10::Event done{earlier.device_type()};
  done.record(earlier);
  done.block(later);
}

DeviceScope::DeviceScope(c10::Device gpu, const std::optional<c10::Stream>& stream) {
  if (!gpu.is_cuda()) return;
  entered_.emplace(gpu);
  if (!stream || *stream == current_stream(gpu)) return;
  order_streams(current_stream(gpu), *stream);
  entered_->stream.reset_stream(*stream);
}

DeviceScope::~DeviceScope() {
  if (!entered_) return;
  try {
    if (const auto own = entered_->stream.current_stream()) order_streams(*own, *entered_->stream.original_stream());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed says so at its next use
  }
}

at::Tensor upload(const at::Tensor& tensor, c10::Device device) {
  // A copy to the host must block, or it could be read before it has arrived.
  if (!can_upload(tensor, device)) return tensor.to(device, /*non_blocking=*/!device.is_cpu());
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
  return dense.pin_memory().to(device, /*non_blocking=*/true);
}

at::Tensor Uploader::operator()(const at::Tensor& tensor, c10::Device device) {
  if (!can_upload(tensor, device)) return upload(tensor, device);
  if (!stream_) stream_ = c10::impl::VirtualGuardImpl{device.type()}.getStreamFromGlobalPool(device);
  const c10::Stream computing = current_stream(device);
  const c10::StreamGuard copying{*stream_};
  at::Tensor copy = upload(tensor, device);
  order_streams(*stream_, computing);
  copy.record_stream(computing);  // or the next copy could get its memory while the step still reads it
  return copy;
}

Download::Download(const at::Tensor& tensor) : copy_{tensor.to(c10::kCPU, /*non_blocking=*/tensor.is_cuda())} {
  if (tensor.is_cuda()) arrival_.emplace(c10::kCUDA).record(current_stream(tensor.device()));
}

const at::Tensor& Download::get() const {
  if (!has_arrived()) arrival_->synchronize();
  return copy_;
}

}  // namespace fulmen::detail
