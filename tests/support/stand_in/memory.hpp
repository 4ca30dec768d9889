#pragma once

// The stand-in's memory is the host's under an address that no process can have, so the host crashes if it reads it.

#include <bitset>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <set>

#include <ATen/core/Tensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "timeline.hpp"

namespace stand_in {

/// From the host's address to the device's, and back.
inline void* flip(const void* address) {
  constexpr std::uintptr_t non_canonical = std::uintptr_t{1} << 62;
  if (address == nullptr) return nullptr;
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) ^ non_canonical);  // NOLINT(*-int-to-ptr)
}

/// One allocation, and which launches have used it.
struct Block {
  c10::Storage memory;
  c10::Device device;
  std::size_t home = lane_of(current_stream(device));  ///< The stream that CUDA's allocator would give it to next.
  std::bitset<std::tuple_size_v<Clock>> recorded{};    ///< The streams that `record_stream` has named.
  Clock writes{};
  Clock uses{};
};

inline std::map<const void*, Block*> blocks;
inline std::array<c10::CachingAllocator::Stat, devices> allocated;
inline std::int64_t capacity = std::numeric_limits<std::int64_t>::max();  ///< The bytes of each device.

inline Block* block_of(const at::Tensor& tensor) {
  const auto* address = static_cast<const char*>(tensor.storage().data());
  auto found = blocks.upper_bound(address);
  if (found == blocks.begin()) return nullptr;
  --found;
  return address < static_cast<const char*>(found->first) + found->second->memory.nbytes() ? found->second : nullptr;
}

/// Notes that the latest launch on a stream uses a tensor, and throws if that could overtake another stream's use.
inline void use(const at::Tensor& tensor, std::size_t lane, bool writes) {
  Block* block = block_of(tensor);
  if (block == nullptr) return;
  const Clock& clock = clock_of(lane);
  TORCH_CHECK(covers(clock, writes ? block->uses : block->writes), "two streams race for a tensor of shape ",
              tensor.sizes());
  block->uses.at(lane) = clock.at(lane);
  if (writes) block->writes.at(lane) = clock.at(lane);
}

inline void release(void* context) {
  const std::scoped_lock lock{mutex};
  const std::unique_ptr<Block> block{static_cast<Block*>(context)};
  for (std::size_t lane = 0; lane < block->uses.size(); ++lane) {
    if (!block->recorded[lane] && block->uses.at(lane) > clock_of(block->home).at(lane)) ++counts.early_frees;
  }
  allocated.at(block->device.index()).decrease(block->memory.nbytes());
  blocks.erase(flip(block->memory.data()));
}

/// Makes the host's memory a device's.
inline c10::DataPtr adopt(const c10::Storage& memory, c10::Device device) {
  const std::scoped_lock lock{mutex};
  auto& total = allocated.at(device.index());
  TORCH_CHECK_WITH(OutOfMemoryError, std::cmp_less_equal(total.current + memory.nbytes(), capacity),
                   "CUDA out of memory.");
  total.increase(memory.nbytes());
  auto* block = new Block{memory, device};
  if (memory.nbytes() > 0) blocks[flip(memory.data())] = block;
  return {flip(memory.data()), block, release, device};
}

struct DeviceAllocator : c10::DeviceAllocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    return adopt({c10::Storage::use_byte_size_t{}, static_cast<std::int64_t>(bytes), c10::GetCPUAllocator()},
                 {c10::kCUDA, current_device});
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(flip(to), flip(from), bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    const std::scoped_lock lock{mutex};
    if (const auto found = blocks.find(data.get()); found != blocks.end()) found->second->recorded.set(lane_of(stream));
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const std::scoped_lock lock{mutex};
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes.front() = allocated.at(device);
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex /*device*/) override {}
};
inline DeviceAllocator device_allocator;

inline std::set<const void*> pinned;

struct PinnedAllocator : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    const std::scoped_lock lock{mutex};
    void* data = c10::alloc_cpu(bytes + 1);
    pinned.insert(data);
    ++counts.pins.at(current_device);
    return {data, data, unpin, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { std::memcpy(to, from, bytes); }

  static void unpin(void* data) {
    const std::scoped_lock lock{mutex};
    pinned.erase(data);
    c10::free_cpu(data);
  }
};
inline PinnedAllocator pinned_allocator;

/// A tensor over `storage` with the layout of `like`.
inline at::Tensor over(c10::Storage storage, const at::Tensor& like) {
  const c10::DispatchKeySet keys{storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA};
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  return tensor;
}

inline c10::Storage seen_from_host(const c10::Storage& storage) {
  return {c10::Storage::use_byte_size_t{}, storage.nbytes(), c10::DataPtr{flip(storage.data()), c10::kCPU},
          c10::GetCPUAllocator(), /*resizable=*/true};
}

/// The same memory, which the tensor must keep alive.
inline at::Tensor seen_from_host(const at::Tensor& tensor) {
  return tensor.is_cuda() ? over(seen_from_host(tensor.storage()), tensor) : tensor;
}

}  // namespace stand_in
