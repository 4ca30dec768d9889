#pragma once

// What the option `on_non_finite` does.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen::detail {

/// Drops the gradients if they are not all finite, and returns whether it did.
template <class Parts>
bool drop_if_non_finite([[maybe_unused]] Parts& parts, const std::vector<at::Tensor>& parameters) {
  bool is_finite = all_finite(gradient_values(parameters));
  if constexpr (Parts::capabilities.shards_state)
    is_finite = std::ranges::all_of(parts.accelerator.all_gather(is_finite), std::identity{});
  if (is_finite) return false;
  drop_gradients(parameters);
  return true;
}

/// A module's buffers before a batch. A bad one spoils batch norm's statistics long before its update is dropped.
class BuffersBefore {
 public:
  FULMEN_DETAIL_PREBUILT void keep(const torch::nn::Module& module) {
    buffers_.clear();
    for (const at::Tensor& buffer : defined_only(module.buffers())) {
      buffers_.push_back({.live = buffer, .before = buffer.detach().clone()});
    }
  }

  FULMEN_DETAIL_PREBUILT void put_back_if_spoiled() {
    const auto is_spoiled = [](const Buffer& buffer) {
      const std::int64_t count = count_non_finite(buffer.live, /*allows_minus_infinity=*/true);
      return count > 0 && count > count_non_finite(buffer.before, /*allows_minus_infinity=*/true);
    };
    if (std::ranges::none_of(buffers_, is_spoiled)) return;
    const c10::NoGradGuard no_grad;
    for (const auto& [live, before] : buffers_) {
      if (!same_tensor(live, before)) live.resize_as_(before).copy_(before);
    }
  }

 private:
  struct Buffer {
    at::Tensor live, before;
  };

  std::vector<Buffer> buffers_;
};

}  // namespace fulmen::detail
