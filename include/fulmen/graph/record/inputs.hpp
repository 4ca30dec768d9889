#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <ranges>
#include <span>
#include <vector>

#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/ir/view.hpp>
#include <fulmen/graph/record/borrowed.hpp>
#include <fulmen/graph/record/operations.hpp>
#include <fulmen/graph/record/placeholder.hpp>

namespace fulmen::detail::graph {

/// The memory from a tensor's first element to its last.
struct Extent {
  const std::byte* data = nullptr;
  Index bytes = 0;

  static Extent of(const at::Tensor& tensor) {
    return {static_cast<const std::byte*>(tensor.const_data_ptr()),
            extent_of(tensor.sizes(), tensor.strides()) * tensor.element_size()};
  }
  [[nodiscard]] bool overlaps(const Extent& other) const {
    return std::less{}(data, other.data + other.bytes) && std::less{}(other.data, data + bytes);
  }
};

/// A real tensor that a call which was put off has used: a parameter, a buffer, a part of the batch or any other.
struct Input {
  BorrowedTensor tensor;  ///< The step holds it, by its handle.
  Extent extent;
  std::size_t handle = none;
  bool requires_grad = false;
  bool borrowed = false;            ///< Its memory may be gone before the step ends.
  bool written = false;             ///< By a call that was put off.
  const std::byte* copy = nullptr;  ///< What it held when it was first used.
  bool has_accumulator = false;
  /// Its layout, if it is of an earlier piece of the step. Only the copy counts then.
  std::unique_ptr<View> closed_as{};

  [[nodiscard]] const std::byte* data() const { return copy != nullptr ? copy : extent.data; }
  [[nodiscard]] bool has_changed() const {
    return copy != nullptr && std::memcmp(copy, extent.data, static_cast<std::size_t>(extent.bytes)) != 0;
  }
  [[nodiscard]] View layout() const {
    if (closed_as) return *closed_as;
    View view = View::of(tensor, none);
    view.offset = 0;
    return view;
  }
};

/// The inputs of one step, in the order of their first use.
class Inputs {
 public:
  /// Up to this size a tensor is copied when it is used, since the step's code may go on to change it.
  static constexpr Index largest_copy = 64 * Index{1024};

  void begin(std::span<const at::Tensor* const> batch) {
    batch_.clear();
    for (const at::Tensor* tensor : batch) batch_.push_back(storage_of(*tensor));
  }

  void clear() {
    all_.clear();
    written_.clear();
    closed_ = 0;
    fresh_.clear();
  }

  [[nodiscard]] std::span<const Input> all() const { return all_; }
  /// Those of the present piece.
  [[nodiscard]] std::span<const Input> open() const { return all().subspan(closed_); }
  [[nodiscard]] std::span<const std::size_t> written() const { return written_; }

  /// The input that a tensor is, if it still holds what it held.
  [[nodiscard]] Input* find(const at::Tensor& tensor) {
    const auto latest_first = std::views::reverse(std::span{all_}.subspan(closed_));
    const auto latest = std::ranges::find_if(latest_first, [&](const Input& input) {
      return input.tensor.is_same(tensor) && input.extent.data == tensor.const_data_ptr() &&
             input.requires_grad == tensor.requires_grad();
    });
    return latest == latest_first.end() || latest->has_changed() ? nullptr : &*latest;
  }

  Input& add(const at::Tensor& tensor, std::size_t handle) {
    Input& input = all_.emplace_back(Input{BorrowedTensor{tensor}, Extent::of(tensor), handle, tensor.requires_grad()});
    if (input.requires_grad || is_of_batch(tensor) || input.extent.bytes == 0) return input;
    input.borrowed = !tensor.storage().resizable();
    if (tensor.is_cpu() && (input.borrowed || input.extent.bytes <= largest_copy))
      input.copy = copy_of(all_.size() - 1);
    return input;
  }

  /// Keeps what each holds now, so that the calls so far can be made again after an update. All must be on the CPU.
  void close() {
    for (std::size_t i = closed_; i < all_.size(); ++i) {
      if (all_[i].copy == nullptr && all_[i].extent.bytes > 0) all_[i].copy = copy_of(i);
    }
    for (; closed_ < all_.size(); ++closed_) all_[closed_].closed_as = std::make_unique<View>(all_[closed_].layout());
    written_.clear();
    fresh_.clear();
  }

  void note_write(std::size_t index) {
    all_[index].written = true;
    written_.push_back(index);
  }

  /// Whether a call that was put off writes to this memory, other than through `except`.
  [[nodiscard]] bool awaits_write(const at::Tensor& tensor, const Input* except = nullptr) const {
    return std::ranges::any_of(written_, [&](std::size_t index) {
      return &all_[index] != except && all_[index].extent.overlaps(Extent::of(tensor));
    });
  }

  /// Whether a call that was put off has used this memory. With `unless_copied`, whether one still needs it.
  [[nodiscard]] bool is_used(const at::Tensor& tensor, bool unless_copied) const {
    const Extent extent = Extent::of(tensor);
    return std::ranges::any_of(open(), [&](const Input& input) {
      return (input.tensor.is_same(tensor) || input.extent.overlaps(extent)) && !(unless_copied && input.copy);
    });
  }

  /// Whether the host has made it, in this step or from memory of its own.
  [[nodiscard]] bool is_fresh(const at::Tensor& tensor) const {
    const auto is_its_storage = [&](const c10::Storage& storage) { return storage.is_alias_of(tensor.storage()); };
    return std::ranges::any_of(fresh_, is_its_storage) || (!tensor.storage().resizable() && !is_of_batch(tensor));
  }
  void note_fresh(const at::Tensor& tensor) { fresh_.push_back(tensor.storage()); }

 private:
  static const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
    return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  }

  [[nodiscard]] bool is_of_batch(const at::Tensor& tensor) const {
    return std::ranges::find(batch_, storage_of(tensor)) != batch_.end();
  }

  /// It lies as the original does within a cache line, since that can decide how LibTorch rounds.
  const std::byte* copy_of(std::size_t index) {
    const Extent& extent = all_[index].extent;
    constexpr std::uintptr_t line = 64;
    copies_.resize(std::max(copies_.size(), all_.size()));
    std::vector<std::byte>& room = copies_[index];
    room.resize(static_cast<std::size_t>(extent.bytes) + line);
    const std::uintptr_t shift =
        reinterpret_cast<std::uintptr_t>(extent.data) - reinterpret_cast<std::uintptr_t>(room.data());
    return static_cast<std::byte*>(std::memcpy(room.data() + (shift % line), extent.data, room.size() - line));
  }

  std::vector<Input> all_;
  std::size_t closed_ = 0;
  std::vector<std::size_t> written_;
  std::vector<const c10::StorageImpl*> batch_;
  std::vector<c10::Storage> fresh_;
  std::vector<std::vector<std::byte>> copies_;  // kept from step to step
};

}  // namespace fulmen::detail::graph
