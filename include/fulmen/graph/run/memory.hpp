#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>

#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/passes/memory_plan.hpp>
#include <fulmen/graph/record/inputs.hpp>
#include <fulmen/graph/record/placeholder.hpp>

namespace fulmen::detail::graph {

/// Whether a tensor that was handed out has been let go, and is as it was.
inline bool is_spare(const at::Tensor& tensor, const View& layout) {
  if (!tensor.defined() || tensor.use_count() > 1 || tensor.storage().use_count() > 1) return false;
  const torch::autograd::AutogradMeta* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return (meta == nullptr || !(meta->grad_.defined() || meta->grad_fn_ || has_hooks(tensor))) &&
         tensor.scalar_type() == layout.type && tensor.sizes() == layout.sizes && tensor.strides() == layout.strides;
}

/// The memory that all programs of an engine share, since one runs at a time.
struct Workspace {
  static constexpr std::size_t most_optimizers = 4;  ///< Whose gradients are all used again.

  c10::DataPtr arena;
  Index arena_bytes = 0;
  /// By their place in a program. Each is used again once nobody else holds it.
  std::vector<std::vector<at::Tensor>> gradients;

  std::byte* arena_of(Index bytes) {
    if (bytes > arena_bytes) {
      arena.clear();
      arena_bytes = 0;
      arena = c10::GetCPUAllocator()->allocate(static_cast<std::size_t>(bytes));
      arena_bytes = bytes;
    }
    return static_cast<std::byte*>(arena.get());
  }

  const at::Tensor& gradient(std::size_t index, const View& layout, c10::Device device) {
    if (gradients.size() <= index) gradients.resize(index + 1);
    std::vector<at::Tensor>& known = gradients[index];
    for (const at::Tensor& tensor : known) {
      if (is_spare(tensor, layout) && !tensor.requires_grad() && tensor.device() == device) return tensor;
    }
    if (known.size() == most_optimizers) known.erase(known.begin());
    return known.emplace_back(
        at::empty_strided(layout.sizes, layout.strides, at::TensorOptions{device}.dtype(layout.type)));
  }
};

/// Where a program's values lie in the present step.
class Memory {
 public:
  Memory(Graph& graph, std::span<const Stage> stages)
      : plan_{graph, stages},
        addresses_(graph.values.size()),
        held_(graph.values.size()),
        storages_(graph.values.size()) {
    for (std::size_t i = 0; i < graph.values.size(); ++i) {
      const Value& value = graph.values[i];
      extents_.emplace_back(value.bytes, value.device);
      if (plan_.regions[i].home == Region::Home::library) adopted_.push_back(i);
      if (plan_.regions[i].home == Region::Home::device)
        hold(i, at::empty({value.bytes}, at::TensorOptions{value.device}.dtype(at::kByte)));
      if (value.role == Value::Role::constant) hold(i, value.link ? value.contents.clone() : value.contents);
    }
  }

  [[nodiscard]] Addresses addresses() const { return addresses_; }
  [[nodiscard]] Index arena_bytes() const { return plan_.arena_bytes; }
  [[nodiscard]] const Region& region_of(std::size_t value) const { return plan_.regions[plan_.region_of[value]]; }
  [[nodiscard]] Place place_of(const View& view) const {
    return {plan_.region_of[view.value], view.offset * view.item_bytes()};
  }
  [[nodiscard]] const at::Tensor& held(std::size_t value) const { return held_[plan_.region_of[value]]; }
  [[nodiscard]] c10::Device device_of(const View& view) const { return extents_[view.value].second; }

  /// The regions that LibTorch allocates.
  [[nodiscard]] std::span<const std::size_t> adopted() const { return adopted_; }

  void use_arena(std::byte* arena) {
    if (std::exchange(arena_, arena) == arena) return;
    for (std::size_t i = 0; i < addresses_.size(); ++i) {
      if (plan_.regions[i].home == Region::Home::arena) addresses_[i] = arena + plan_.regions[i].offset;
    }
  }

  void point(std::size_t value, const void* data) {
    addresses_[plan_.region_of[value]] = static_cast<std::byte*>(const_cast<void*>(data));
  }

  void hold(std::size_t value, at::Tensor tensor) {
    point(value, tensor.storage().data());
    held_[plan_.region_of[value]] = std::move(tensor);
  }

  void drop(std::size_t region) { held_[region].reset(); }

  /// A tensor for LibTorch, which shows the view after each `refresh`.
  at::Tensor tensor_for(const View& view) {
    const std::size_t region = plan_.region_of[view.value];
    if (!storages_[region])
      storages_[region] = borrowed_storage(nullptr, extents_[region].first, extents_[region].second);
    return view.over(storages_[region]);
  }

  void refresh(std::size_t value) {
    const std::size_t region = plan_.region_of[value];
    storages_[region].set_data_ptr_noswap({addresses_[region], extents_[region].second});
  }

  /// A tensor of its own with what the view shows. `spare` keeps one that may serve again.
  at::Tensor copy_of(const View& view, at::Tensor& spare) {
    constexpr Index largest_spare = Index{1} << 20U;
    const Index bytes = view.numel() * view.item_bytes();
    if (bytes > largest_spare || !device_of(view).is_cpu() || !view.is_contiguous()) return showing(view).clone();
    if (!is_spare(spare, view) || spare.storage_offset() != 0)
      spare = at::detail::empty_strided_cpu(view.sizes, view.strides, view.type);
    std::copy_n(place_of(view).in(addresses_), bytes, static_cast<std::byte*>(spare.mutable_data_ptr()));
    set_flag(spare, false);
    return spare;
  }

  at::Tensor showing(const View& view) {
    at::Tensor tensor = tensor_for(view);
    refresh(view.value);
    return tensor;
  }

 private:
  MemoryPlan plan_;
  std::vector<std::byte*> addresses_;  // these three by region
  std::vector<at::Tensor> held_;
  std::vector<c10::Storage> storages_;
  std::vector<std::pair<Index, c10::Device>> extents_;
  std::vector<std::size_t> adopted_;
  std::byte* arena_ = nullptr;
};

}  // namespace fulmen::detail::graph
