#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>

#include <fulmen/graph/backends/runtime/late_sizes.hpp>
#include <fulmen/graph/backends/runtime/memory_plan.hpp>
#include <fulmen/graph/backends/runtime/workspace.hpp>

namespace fulmen::detail::graph {

/// Where a program's values lie in the present step.
class Memory {
 public:
  using Home = Region::Home;

  Memory(const Graph& graph, std::span<const cpu::Group> groups, LateSizes& late)
      : plan_{graph, groups},
        addresses_(graph.values.size()),
        regions_(graph.values.size()),
        slot_offsets_(plan_.slots + 1) {
    for (std::size_t i = 0; i < graph.values.size(); ++i) {
      const Value& value = graph.values[i];
      const Home home = plan_.regions[i].home;
      if (home == Home::unused) continue;
      late.bind(regions_[i].bytes, value.bytes);
      regions_[i].device = value.device;
      if (home == Home::arena || home == Home::kept || home == Home::device) own_.push_back(i);
      if (home == Home::library) adopted_.push_back(i);
      if (value.role == Value::Role::constant)
        hold(i, value.link || value.count ? value.contents.clone() : value.contents);
    }
    prepare();
  }

  /// Call it whenever the sizes have changed.
  void prepare() {
    const auto room_for = [](Index bytes) { return round_up(bytes + 1, 64); };  // equal sizes would share cache sets
    std::ranges::fill(slot_offsets_, 0);
    kept_bytes_ = 0;
    for (const std::size_t i : own_) {
      Placed& region = regions_[i];
      if (plan_.regions[i].home == Home::arena) {
        Index& room = slot_offsets_[plan_.regions[i].slot + 1];
        room = std::max(room, room_for(region.bytes));
      } else if (plan_.regions[i].home == Home::kept) {
        region.offset = std::exchange(kept_bytes_, kept_bytes_ + room_for(region.bytes));
      } else if (!region.held.defined() || region.held.numel() < region.bytes) {
        hold(i, at::empty({region.bytes}, at::TensorOptions{region.device}.dtype(at::kByte)));
      }
    }
    std::partial_sum(slot_offsets_.begin(), slot_offsets_.end(), slot_offsets_.begin());
    is_placed_ = false;
  }

  void place_in(Arena& arena, Arena& kept) {
    const std::pair starts{arena.with_room_for(slot_offsets_.back()), kept.with_room_for(kept_bytes_)};
    if (std::exchange(is_placed_, true) && starts == starts_) return;
    starts_ = starts;
    for (const std::size_t i : own_) {
      if (plan_.regions[i].home == Home::arena) addresses_[i] = starts.first + slot_offsets_[plan_.regions[i].slot];
      if (plan_.regions[i].home == Home::kept) addresses_[i] = starts.second + regions_[i].offset;
    }
  }

  [[nodiscard]] Addresses addresses() const { return addresses_; }
  [[nodiscard]] std::size_t region_of(std::size_t value) const { return plan_.region_of[value]; }
  [[nodiscard]] const Region& plan_of(std::size_t value) const { return plan_.regions[region_of(value)]; }
  [[nodiscard]] std::byte* address_of(std::size_t value) const { return addresses_[region_of(value)]; }
  [[nodiscard]] Index bytes_of(std::size_t value) const { return regions_[region_of(value)].bytes; }
  [[nodiscard]] c10::Device device_of(std::size_t value) const { return regions_[region_of(value)].device; }
  [[nodiscard]] const at::Tensor& held(std::size_t value) const { return regions_[region_of(value)].held; }

  /// Makes `place` that of a view's first element, for all sizes.
  void locate(Place& place, const View& view, LateSizes& late) const {
    place.region = region_of(view.value);
    late.bind(place.offset, view.offset * view.item_bytes());
  }

  /// The regions that LibTorch allocates.
  [[nodiscard]] std::span<const std::size_t> adopted() const { return adopted_; }

  void point(std::size_t value, const void* data) {
    addresses_[region_of(value)] = static_cast<std::byte*>(const_cast<void*>(data));
  }

  void hold(std::size_t value, at::Tensor tensor) {
    point(value, tensor.storage().data());
    regions_[region_of(value)].held = std::move(tensor);
  }

  void drop(std::size_t value) { regions_[region_of(value)].held.reset(); }

  /// A tensor for LibTorch, which shows the view after each `refresh`.
  at::Tensor tensor_for(const View& view) {
    Placed& region = regions_[region_of(view.value)];
    if (!region.storage) region.storage = borrowed_storage(nullptr, region.bytes, region.device);
    return view.over(region.storage);
  }

  void refresh(std::size_t value) {
    const Placed& region = regions_[region_of(value)];
    region.storage.set_data_ptr_noswap({address_of(value), region.device});
    region.storage.set_nbytes(static_cast<std::size_t>(region.bytes));
  }

 private:
  struct Placed {
    Index bytes = 0;
    Index offset = 0;  // among those that are kept
    c10::Device device = c10::kCPU;
    at::Tensor held;
    c10::Storage storage;
  };

  MemoryPlan plan_;
  std::vector<std::byte*> addresses_;  // these two by region
  std::vector<Placed> regions_;
  std::vector<std::size_t> own_;
  std::vector<std::size_t> adopted_;
  std::vector<Index> slot_offsets_;
  Index kept_bytes_ = 0;
  bool is_placed_ = false;
  std::pair<std::byte*, std::byte*> starts_;
};

}  // namespace fulmen::detail::graph
