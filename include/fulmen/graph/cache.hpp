#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace fulmen::detail::graph {

/// Keeps a bounded number of items that each cost several steps to make. An item that is in use is never evicted, so
/// steps that seldom repeat stay about as fast as eager ones.
template <class T>
class Cache {
 public:
  struct Entry {
    std::unique_ptr<T> item;
    std::int64_t last_used = 0;
    bool was_used_again = false;
  };

  explicit Cache(std::int64_t capacity) : capacity_{capacity} {}

  /// The item that was used last comes first.
  [[nodiscard]] std::span<const Entry> all() const { return entries_; }

  /// Call it once for each step.
  void tick() { ++now_; }

  [[nodiscard]] bool can_make_room() const {
    return std::ssize(entries_) < capacity_ || now_ - entries_.back().last_used >= idle_steps_;
  }

  /// Moves an item to the front, and says whether that has changed the order.
  bool use(const T& item) {
    const auto found = std::ranges::find(entries_, &item, [](const Entry& entry) { return entry.item.get(); });
    found->last_used = now_;
    found->was_used_again = true;
    std::rotate(entries_.begin(), found, found + 1);
    return found != entries_.begin();
  }

  /// The item replaces `outdated`. Without that, `can_make_room` must hold. Evicting an item that was never used again
  /// makes the cache wait longer next time.
  T& add(std::unique_ptr<T> item, const T* outdated = nullptr) {
    if (outdated == nullptr && std::ssize(entries_) == capacity_) {
      outdated = entries_.back().item.get();
      if (!entries_.back().was_used_again) idle_steps_ = std::min(2 * idle_steps_, longest_idle_steps);
    }
    std::erase_if(entries_, [&](const Entry& entry) { return entry.item.get() == outdated; });
    return *entries_.insert(entries_.begin(), {std::move(item), now_})->item;
  }

 private:
  static constexpr std::int64_t longest_idle_steps = 16384;

  std::int64_t capacity_;
  std::vector<Entry> entries_;
  std::int64_t now_ = 0;
  std::int64_t idle_steps_ = 256;  // after which an entry may be evicted
};

}  // namespace fulmen::detail::graph
