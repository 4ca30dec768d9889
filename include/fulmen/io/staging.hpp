#pragma once

#include <cstddef>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/empty_like.h>

#include <fulmen/base/os/memory.hpp>
#include <fulmen/tensor/differences.hpp>

namespace fulmen::detail {

/// Copies states to the host, each into the memory of the one before, since new memory takes several times as long.
class Staging {
 public:
  /// The earlier copy must no longer be in use.
  FULMEN_DETAIL_PREBUILT State copy(const State& state) {
    std::multimap<std::string, at::Tensor> earlier = std::exchange(memory_, {});
    std::map<std::pair<const void*, std::string>, at::Tensor> copied;  // tied weights stay tied
    return transform_tensors(state, [&](const at::Tensor& tensor) {
      if (tensor.layout() != at::kStrided || tensor.is_meta() || tensor.is_conj() || tensor.is_neg() ||
          tensor.numel() == 0)
        return deep_copy(tensor).as<at::Tensor>();
      const std::string layout = c10::str(tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.device());
      at::Tensor& own = copied[{tensor.const_data_ptr(), layout}];
      if (own.defined()) return own;
      const auto reused = earlier.extract(layout);
      own = memory_.emplace(layout, reused ? reused.mapped() : room_for(tensor))->second;
      if (tensor.is_cpu() && tensor.is_non_overlapping_and_dense()) {
        std::memcpy(own.data_ptr(), tensor.const_data_ptr(), tensor.nbytes());
      } else {
        own.copy_(tensor.detach());
      }
      return own;
    });
  }

 private:
  static at::Tensor room_for(const at::Tensor& tensor) {
    at::Tensor room =
        at::empty_like(tensor.detach(), tensor.options().device(at::kCPU).pinned_memory(tensor.is_cuda()));
    if (tensor.is_cpu()) prefer_huge_pages(room.data_ptr(), room.nbytes());
    return room;
  }

  std::multimap<std::string, at::Tensor> memory_;  // by layout
};

}  // namespace fulmen::detail
