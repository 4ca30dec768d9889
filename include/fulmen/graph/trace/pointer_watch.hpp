#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include <c10/core/Storage.h>

#include <fulmen/graph/trace/interception.hpp>

namespace fulmen::detail::graph {

/// Tells the thread's listener before anyone gets a mutable pointer into a storage, as from `data_ptr` or `accessor`.
/// LibTorch calls the storage's materializer then. With a LibTorch that has no materializers it does nothing.
template <class StorageImpl = c10::StorageImpl>
class PointerWatch {
 public:
  /// The storage must live until `end`.
  void add(StorageImpl* storage) {
    if constexpr (is_possible) {
      const Lock lock;
      if (storage->has_materializer()) return;
      watched_.push_back(storage);
      storage->set_materializer([](StorageImpl* wanted) {
        if (const CallListener* listener = CallListener::of_this_thread())
          listener->before_pointer(listener->owner, *wanted);
      });
    }
  }

  void end() noexcept {
    if constexpr (is_possible) {
      if (watched_.empty()) return;
      const Lock lock;
      for (StorageImpl* storage : watched_) storage->clear_materializer();
      watched_.clear();
    }
  }

 private:
  static constexpr bool is_possible = requires(StorageImpl& storage) { storage.has_materializer(); };

  /// Threads may share weights. This lock is held for a few instructions, where a mutex would cost more than the rest.
  struct Lock {
    static inline std::atomic_flag is_held;

    Lock() {
      while (is_held.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { is_held.clear(std::memory_order_release); }
  };

  std::vector<StorageImpl*> watched_;
};

}  // namespace fulmen::detail::graph
