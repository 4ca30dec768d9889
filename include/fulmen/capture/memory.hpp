#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>

#include <fulmen/capture/passes/memory_plan.hpp>

namespace fulmen::detail::capture {

/// The memory of a replay. Each block has a window, a storage that owns nothing, on which all of the block's tensors
/// are built once. Moving the window moves them all, so a batch or a kernel's result is never copied.
class Memory {
 public:
  Memory(const Trace& trace, const MemoryPlan& plan) {
    std::vector<c10::Storage> buffers;
    buffers.reserve(plan.buffers.size());
    for (const auto& [device, bytes] : plan.buffers) buffers.push_back(allocate(device, bytes));
    for (const Block& block : trace.blocks) {
      const std::size_t index = places_.size();
      places_.push_back({{c10::Storage::use_byte_size_t{}, block.bytes, c10::DataPtr{nullptr, block.device}}, {}});
      if (block.origin == Origin::outside) {
        outside_.emplace_back(index, block.storage);
      } else if (block.contents.defined()) {
        hold(index, (block.written ? block.contents.clone() : block.contents).storage());
        if (block.written) to_refill_.emplace_back(bytes(index), block.contents);
      } else if (plan.buffer_of[index]) {
        hold(index, buffers[*plan.buffer_of[index]]);
      }
    }
  }

  [[nodiscard]] at::Tensor tensor(const View& view) const { return view.on(places_[view.block].window); }
  [[nodiscard]] at::Tensor bytes(std::size_t block) const { return bytes_of(places_[block].window); }

  /// Puts a block on memory that someone else keeps alive.
  void borrow(std::size_t block, void* data) {
    const c10::Storage& window = places_[block].window;
    window.set_data_ptr_noswap({data, window.device()});
  }

  /// Puts a block on a storage, and keeps that alive.
  void hold(std::size_t block, c10::Storage storage) {
    borrow(block, storage.mutable_data());
    places_[block].owner = std::move(storage);
  }

  void release(std::size_t block) { places_[block].owner = {}; }

  /// A tensor that stays valid for whoever gets it, provided that `make_private` precedes the block's next use.
  [[nodiscard]] at::Tensor share(const View& view) const { return view.on(places_[view.block].owner); }

  /// Gives a block new memory if anyone else still has its present memory.
  void make_private(std::size_t block) {
    const auto& [window, owner] = places_[block];
    const bool reusable = owner && owner.unique() && owner.nbytes() == window.nbytes();
    hold(block, reusable ? owner : allocate(window.device(), window.nbytes()));
  }

  /// Whether all that outlived the recorded step is still there.
  [[nodiscard]] bool intact() const {
    return std::ranges::all_of(outside_, [&](const auto& entry) {
      const auto& [block, storage] = entry;
      return !storage.expired() && storage._unsafe_get_target()->nbytes() == places_[block].window.nbytes();
    });
  }

  /// Binds an intact memory to a batch and to what lies outside, and keeps both alive until `unbind`.
  void bind(std::span<const at::Tensor> inputs) {
    for (bound_inputs_ = 0; bound_inputs_ < inputs.size(); ++bound_inputs_) {
      borrow(bound_inputs_, inputs[bound_inputs_].data_ptr());
      places_[bound_inputs_].owner = inputs[bound_inputs_].storage();
    }
    for (const auto& [block, storage] : outside_) hold(block, storage.lock());
  }

  void unbind() noexcept {
    while (bound_inputs_ > 0) release(--bound_inputs_);
    for (const auto& entry : outside_) release(entry.first);
  }

  /// Puts back the constants that the last step changed in place.
  void refill() {
    for (const auto& [bytes, contents] : to_refill_) bytes.copy_(contents);
  }

 private:
  struct Place {
    c10::Storage window;
    c10::Storage owner;
  };

  static c10::Storage allocate(c10::Device device, std::size_t bytes) {
    return at::empty({static_cast<std::int64_t>(bytes)}, at::TensorOptions{device}.dtype(c10::kByte)).storage();
  }

  std::vector<Place> places_;
  std::vector<std::pair<std::size_t, c10::weak_intrusive_ptr<c10::StorageImpl>>> outside_;
  std::vector<std::pair<at::Tensor, at::Tensor>> to_refill_;
  std::size_t bound_inputs_ = 0;
};

}  // namespace fulmen::detail::capture
