#pragma once

#include <cstddef>
#include <vector>

#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>

#include <fulmen/base/os/memory.hpp>
#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/ir/view.hpp>
#include <fulmen/graph/trace/autograd.hpp>

namespace fulmen::detail::graph {

/// Whether a tensor that was handed out can be used again: nobody else holds it, and its layout is unchanged.
inline bool is_spare(const at::Tensor& tensor, const View& layout) {
  if (!tensor.defined() || tensor.use_count() > 1 || tensor.storage().use_count() > 1) return false;
  const torch::autograd::AutogradMeta* meta = autograd_meta_of(tensor);
  return (meta == nullptr || !(meta->grad_.defined() || meta->grad_fn_ || has_hooks(tensor))) &&
         tensor.scalar_type() == layout.type && layout.sizes.have_values(tensor.sizes()) &&
         layout.strides.have_values(tensor.strides());
}

/// Memory that is as large as the most that was asked of it. Growing loses its contents.
class Arena {
 public:
  std::byte* with_room_for(Index bytes) {
    if (bytes > bytes_) {
      const Index room = bytes_ == 0 ? bytes : bytes + (bytes / 8);  // sizes that vary seldom make it grow again
      memory_.clear();
      bytes_ = 0;
      if (room > Index{1} << 22U) release_free_memory();  // which the recording has left
      memory_ = c10::GetCPUAllocator()->allocate(static_cast<std::size_t>(room));
      bytes_ = room;
    }
    return static_cast<std::byte*>(memory_.get());
  }

 private:
  c10::DataPtr memory_;
  Index bytes_ = 0;
};

/// The memory that all programs of an engine share, since one runs at a time.
class Workspace {
 public:
  Arena arena;

  /// For what a step's first, second or further segment keeps.
  Arena& kept_by(std::size_t segment) {
    if (kept_.size() <= segment) kept_.resize(segment + 1);
    return kept_[segment];
  }

  /// A tensor for a program's gradient of this index. An earlier one is used again once nobody else holds it.
  const at::Tensor& gradient(std::size_t index, const View& layout, c10::Device device) {
    if (gradients_.size() <= index) gradients_.resize(index + 1);
    std::vector<at::Tensor>& known = gradients_[index];
    for (const at::Tensor& tensor : known) {
      if (is_spare(tensor, layout) && !tensor.requires_grad() && tensor.device() == device) return tensor;
    }
    if (known.size() == most_optimizers) known.erase(known.begin());
    return known.emplace_back(at::empty_strided(layout.sizes.values(), layout.strides.values(),
                                                at::TensorOptions{device}.dtype(layout.type)));
  }

 private:
  static constexpr std::size_t most_optimizers = 4;  // whose gradients are all used again

  std::vector<Arena> kept_;
  std::vector<std::vector<at::Tensor>> gradients_;
};

}  // namespace fulmen::detail::graph
