#pragma once

#include <unordered_map>
#include <utility>

#include <c10/core/Storage.h>

namespace fulmen::detail::capture {

/// Finds out whether the host's code asks a storage for a mutable pointer, as `data_ptr` and `accessor` do. LibTorch
/// then calls the storage's materializer and removes it, so one that does nothing serves as a seal. It sees nothing
/// with a LibTorch that has no materializers.
template <class StorageImpl = c10::StorageImpl>
class PointerWatch {
 public:
  using WeakStorage = c10::weak_intrusive_ptr<StorageImpl>;

  PointerWatch() = default;
  PointerWatch(const PointerWatch&) = delete;
  PointerWatch& operator=(const PointerWatch&) = delete;
  ~PointerWatch() { unseal_all(); }

  void seal(const WeakStorage& storage) {
    if constexpr (possible) {
      StorageImpl* target = storage._unsafe_get_target();
      if (storage.expired() || target->has_materializer() || !sealed_.emplace(target, storage).second) return;
      target->set_materializer([](StorageImpl*) {});
    }
  }

  /// Lets an operation at the storage.
  void unseal(StorageImpl* storage) {
    if (const auto entry = sealed_.extract(storage)) lift(*storage);
  }

  /// Removes all seals, and returns whether any has been broken since the last call.
  bool unseal_all() {
    for (const auto& entry : sealed_) lift(*entry.first);
    sealed_.clear();
    return std::exchange(broken_, false);
  }

 private:
  static constexpr bool possible = requires(StorageImpl& storage) { storage.has_materializer(); };

  void lift(StorageImpl& storage) {
    if constexpr (possible) {
      broken_ |= !storage.has_materializer();
      storage.clear_materializer();
    }
  }

  std::unordered_map<StorageImpl*, WeakStorage> sealed_;  // A weak reference keeps the object, though not its memory.
  bool broken_ = false;
};

}  // namespace fulmen::detail::capture
