#pragma once

// The step's code may change a tensor after a call has used it, and before that call is computed. So the engine copies
// an input: a small one or the batch when it is first used, and any other before an operation writes to it or someone
// takes a pointer. An older pointer cannot be caught, so while a step is recorded all inputs are compared, and those
// that change are always copied from then on.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include <fulmen/graph/ir/refusal.hpp>
#include <fulmen/graph/ir/view.hpp>
#include <fulmen/graph/trace/autograd.hpp>
#include <fulmen/graph/trace/borrowed.hpp>
#include <fulmen/graph/trace/extent.hpp>
#include <fulmen/graph/trace/pointer_watch.hpp>

namespace fulmen::detail::graph {

/// A real tensor that a call which was put off has used: a parameter, a buffer, a part of the batch or any other.
struct Input {
  BorrowedTensor tensor;  ///< The step holds it, by its handle.
  Extent extent;
  std::size_t handle = none;
  std::uint32_t version = 0;
  bool requires_grad = false;
  bool is_borrowed = false;         ///< Its memory may be gone before the step ends.
  bool is_overwritten = false;      ///< An operation has written to it since it was used.
  bool is_watched = false;          ///< Its copy is only there to be compared.
  bool is_recent = true;            ///< It has been used since the copy was last compared.
  bool has_accumulator = false;     ///< The matcher holds its `grad_accumulator`.
  const std::byte* copy = nullptr;  ///< What it held when it was first used.
  /// Its layout, if it belongs to an earlier section of the step. Only the copy counts then.
  std::unique_ptr<View> closed_as{};

  /// What forward reads: the contents when it was used.
  [[nodiscard]] const std::byte* data() const { return copy != nullptr && !is_watched ? copy : extent.data; }
  /// What backward reads: the present contents, as under autograd.
  [[nodiscard]] const std::byte* live_data() const { return is_borrowed || closed_as ? data() : extent.data; }

  [[nodiscard]] bool has_changed() const {
    return is_overwritten ||
           (copy != nullptr && std::memcmp(copy, extent.data, static_cast<std::size_t>(extent.bytes)) != 0);
  }

  /// A new tensor with as many bytes as the input spans, copied from `bytes`.
  [[nodiscard]] at::Tensor cloned_from(const std::byte* bytes) const {
    return View{none, c10::kByte, {extent.bytes}, {1}}
        .over(borrowed_storage(bytes, extent.bytes, tensor.device()))
        .clone();
  }

  [[nodiscard]] View layout() const {
    if (closed_as) return *closed_as;
    View view = View::of(tensor);
    view.offset = 0;
    return view;
  }
};

/// The inputs of one step, in the order of their first use.
class Inputs {
 public:
  void begin(std::span<const at::Tensor* const> batch) {
    batch_.clear();
    for (const at::Tensor* tensor : batch) batch_.push_back(storage_of(*tensor));
  }

  void clear() {
    allow_pointers();
    stop_watching();
    all_.clear();
    device_copies_.clear();
    closed_ = 0;
    if (!latest_.empty()) latest_.clear();
    if (!fresh_.empty()) fresh_.clear();
  }

  [[nodiscard]] std::span<const Input> all() const { return all_; }

  /// The input of the present section that a tensor is, if it still holds what it held.
  [[nodiscard]] Input* find(const at::Tensor& tensor) {
    std::size_t index = all_.size();
    if (index > most_to_search) {
      const auto found = latest_.find(tensor.unsafeGetTensorImpl());
      index = found == latest_.end() ? 0 : found->second + 1;
    }
    while (index > closed_ && !all_[index - 1].tensor.is_same(tensor)) --index;
    if (index <= closed_) return nullptr;
    Input& input = all_[index - 1];
    input.is_recent = true;
    return input.extent.data == tensor.const_data_ptr() && input.requires_grad == tensor.requires_grad() &&
                   !input.has_changed()
               ? &input
               : nullptr;
  }

  Input& add(const at::Tensor& tensor, std::size_t handle) {
    const std::size_t index = all_.size();
    Input& input = all_.emplace_back(
        Input{BorrowedTensor{tensor}, Extent::of(tensor), handle, version_of(tensor), tensor.requires_grad()});
    for (std::size_t i = latest_.empty() ? 0 : index; index >= most_to_search && i <= index; ++i)
      latest_[all_[i].tensor.unsafeGetTensorImpl()] = i;
    if (!tensor.is_cpu()) return input;
    const bool is_batch = is_of_batch(tensor);
    input.is_borrowed = !input.requires_grad && !is_batch && !tensor.storage().resizable();
    // A batch may be a thin slice of all the data, whose extent is no measure of the step's work.
    const bool is_compact_batch = is_batch && input.extent.bytes <= 4 * static_cast<Index>(tensor.nbytes());
    if (is_compact_batch || input.is_borrowed || (!input.requires_grad && input.extent.bytes <= largest_usual_copy) ||
        (index < changes_.size() && changes_[index])) {
      copy(index);
    } else {
      pointers_.add(tensor.storage().unsafeGetStorageImpl());
    }
    return input;
  }

  /// Copies the inputs in a storage that someone is about to get a mutable pointer into.
  void before_pointer(const c10::StorageImpl& storage) {
    for (std::size_t i = closed_; i < all_.size(); ++i) {
      if (storage_of(all_[i].tensor) != &storage) continue;
      if (all_[i].copy == nullptr) copy(i);
      all_[i].is_watched = false;
    }
  }

  /// Stops watching for pointers. Call it when the step's code has run, or goes on eagerly.
  void allow_pointers() noexcept { pointers_.end(); }

  /// Copies the inputs that have no copy, only to see whether they change. Call it before each call that is traced.
  void watch() {
    for (; watched_ < all_.size(); ++watched_) {
      if (all_[watched_].copy != nullptr || !all_[watched_].tensor.is_cpu()) continue;
      copy(watched_);
      all_[watched_].is_watched = is_watching_ = true;
    }
  }

  /// Notes which of those have changed, so that later steps always copy them. Call it before a segment is computed.
  void compare_watched(bool only_recent) {
    for (std::size_t i = 0; is_watching_ && i < all_.size(); ++i) {
      Input& input = all_[i];
      if (!input.is_watched || (!std::exchange(input.is_recent, false) && only_recent) || !input.has_changed())
        continue;
      input.is_watched = false;
      changes_.resize(std::max(changes_.size(), i + 1));
      changes_[i] = true;
    }
  }

  /// Frees the copies that have proved needless.
  void stop_watching() {
    for (std::size_t i = 0; is_watching_ && i < all_.size(); ++i) {
      if (!std::exchange(all_[i].is_watched, false) || all_[i].copy == nullptr) continue;
      all_[i].copy = nullptr;
      copies_[i] = std::vector<std::byte>{};
    }
    is_watching_ = false;
    watched_ = 0;
  }

  /// Call it before an operation writes to a real tensor.
  void prepare_write(const at::Tensor& tensor) {
    const Extent extent = Extent::of(tensor);
    for (std::size_t i = closed_; i < all_.size(); ++i) {
      Input& input = all_[i];
      if (!input.extent.overlaps(extent)) continue;
      if ((input.copy == nullptr || input.is_watched) && input.extent.bytes > largest_copy_for_write)
        refuse("the step writes to a tensor of over 1 MiB that it has used");
      if (input.copy == nullptr) copy(i);
      input.is_watched = false;
      input.is_overwritten = true;
    }
  }

  /// Whether a call that was put off has used this very tensor.
  [[nodiscard]] bool is_used(const at::Tensor& tensor) const {
    return std::ranges::any_of(all().subspan(closed_),
                               [&](const Input& input) { return input.tensor.is_same(tensor); });
  }

  /// Ends a section. It copies each input, so that the calls so far can be computed again after an update.
  void close() {
    for (; closed_ < all_.size(); ++closed_) {
      if (all_[closed_].copy == nullptr) copy(closed_);
      all_[closed_].closed_as = std::make_unique<View>(all_[closed_].layout());
    }
    fresh_.clear();
  }

  /// Whether the host has made a tensor in this step, or from memory of its own. Calls on such tensors run at once.
  [[nodiscard]] bool is_fresh(const at::Tensor& tensor) const {
    return (!fresh_.empty() && fresh_.contains(storage_of(tensor))) ||
           (!tensor.storage().resizable() && !is_of_batch(tensor));
  }
  void note_fresh(const at::Tensor& tensor) { fresh_.try_emplace(storage_of(tensor), tensor.storage()); }

 private:
  static constexpr Index largest_usual_copy = 64 * Index{1024};
  static constexpr Index largest_copy_for_write = Index{1} << 20U;
  static constexpr std::size_t most_to_search = 64;  // inputs that `find` tries one by one, before it uses `latest_`

  static const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
    return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  }

  [[nodiscard]] bool is_of_batch(const at::Tensor& tensor) const {
    return std::ranges::find(batch_, storage_of(tensor)) != batch_.end();
  }

  /// The copy has the original's alignment within a cache line, since that can decide how LibTorch rounds.
  void copy(std::size_t index) {
    Input& input = all_[index];
    const auto [data, bytes] = input.extent;
    if (bytes == 0) return;
    if (!input.tensor.is_cpu()) {
      input.copy = static_cast<const std::byte*>(device_copies_.emplace_back(input.cloned_from(data)).const_data_ptr());
      return;
    }
    constexpr std::uintptr_t line = 64;
    copies_.resize(std::max(copies_.size(), all_.size()));
    std::vector<std::byte>& room = copies_[index];
    room.resize(std::max(room.size(), static_cast<std::size_t>(bytes) + line));
    const std::uintptr_t shift = reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(room.data());
    input.copy =
        static_cast<std::byte*>(std::memcpy(room.data() + (shift % line), data, static_cast<std::size_t>(bytes)));
  }

  PointerWatch<> pointers_;
  std::vector<Input> all_;
  std::size_t closed_ = 0;   // how many belong to earlier sections
  std::size_t watched_ = 0;  // how many `watch` has seen
  bool is_watching_ = false;
  std::unordered_map<const c10::TensorImpl*, std::size_t> latest_;
  std::vector<const c10::StorageImpl*> batch_;
  std::unordered_map<const c10::StorageImpl*, c10::Storage> fresh_;
  std::vector<at::Tensor> device_copies_;
  // These two are kept from step to step, by an input's place.
  std::vector<std::vector<std::byte>> copies_;
  std::vector<bool> changes_;  // whether it has been seen to change through a pointer
};

}  // namespace fulmen::detail::graph
