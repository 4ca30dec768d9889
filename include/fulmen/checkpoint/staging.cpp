#include <cstddef>
#include <cstring>
#include <utility>
#include <vector>

#include <ATen/ops/empty_like.h>
#include <c10/core/StreamGuard.h>

#include <fulmen/checkpoint/staging.hpp>
#include <fulmen/checkpoint/streaming_copy.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/differences.hpp>

namespace fulmen::detail {

void Staging::reserve(const State& state) {
  std::vector<at::Tensor> tensors;
  transform_tensors(state, [&](const at::Tensor& tensor) {
    return is_plain(tensor) ? tensors.emplace_back(tensor.detach()) : tensor;
  });
  reserved_ = std::async(std::launch::async, [tensors = std::move(tensors), stream = stream_of_this_thread()] {
    const c10::OptionalStreamGuard as_the_caller{stream};
    Memory memory;
    for (const at::Tensor& tensor : tensors)
      std::memset(memory.emplace(layout_of(tensor), room_for(tensor))->second.data_ptr(), 0, tensor.nbytes());
    return memory;
  });
}

State Staging::copy(const State& state) {
  Memory earlier = std::exchange(memory_, {});
  if (reserved_.valid()) earlier.merge(Memory{std::exchange(reserved_, {}).get()});
  std::map<std::pair<const void*, std::string>, at::Tensor> copied;  // tied weights stay tied
  return transform_tensors(state, [&](const at::Tensor& tensor) {
    if (!is_plain(tensor)) return deep_copy(tensor).as<at::Tensor>();
    const std::string layout = layout_of(tensor);
    at::Tensor& own = copied[{tensor.const_data_ptr(), layout}];
    if (own.defined()) return own;
    const auto reused = earlier.extract(layout);
    own = memory_.emplace(layout, reused ? reused.mapped() : room_for(tensor))->second;
    if (tensor.is_cpu() && tensor.is_non_overlapping_and_dense()) {
      streaming_copy(static_cast<std::byte*>(own.data_ptr()), static_cast<const std::byte*>(tensor.const_data_ptr()),
                     tensor.nbytes());
    } else {
      own.copy_(tensor.detach());
    }
    return own;
  });
}

bool Staging::is_plain(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_meta() && !tensor.is_conj() && !tensor.is_neg() &&
         tensor.numel() > 0;
}

std::string Staging::layout_of(const at::Tensor& tensor) {
  return c10::str(tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.device());
}

at::Tensor Staging::room_for(const at::Tensor& tensor) {
  return at::empty_like(tensor.detach(), tensor.options().device(at::kCPU).pinned_memory(tensor.is_cuda()));
}

}  // namespace fulmen::detail
