#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/data/worker_threads.hpp>

namespace fulmen::detail {

/// Hands out `make(0)` to `make(count - 1)` in order, while `workers` threads run at most `depth` items ahead.
/// With no workers each item is made when it is asked for. Destruction waits for the items being made.
template <class Make>
class Prefetcher {
 public:
  using Item = std::invoke_result_t<const Make&, std::int64_t>;

  Prefetcher(Make make, std::int64_t count, std::int64_t workers, std::int64_t depth, void (*prepare_thread)(),
             std::shared_ptr<WorkerThreads> threads = std::make_shared<WorkerThreads>())
      : threads_{std::move(threads)},
        make_{std::move(make)},
        count_{count},
        slots_(static_cast<std::size_t>(std::min(depth, count))) {
    if (std::min(workers, count) == 0) return;
    pool_ = threads_->start(std::min(workers, count), [this, prepare_thread] {
      prepare_thread();
      work();
    });
  }

  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { stop(); }

  /// The next item, or the exception that making it threw. At most `count` calls are allowed.
  Item next() {
    if (!pool_) return std::as_const(make_)(delivered_++);
    std::unique_lock lock{mutex_};
    Slot& slot = slot_of(delivered_);
    arrived_.wait(lock, [&] { return slot.item || slot.error; });
    Slot taken{.item = std::move(slot.item), .error = std::exchange(slot.error, nullptr)};
    slot.item.reset();
    ++delivered_;
    lock.unlock();
    room_.notify_one();
    if (taken.error) std::rethrow_exception(taken.error);
    return std::move(*taken.item);
  }

 private:
  struct Slot {
    std::optional<Item> item;
    std::exception_ptr error;
  };

  Slot& slot_of(std::int64_t index) { return slots_[static_cast<std::size_t>(index) % slots_.size()]; }

  void work() {
    std::unique_lock lock{mutex_};
    while (true) {
      room_.wait(lock, [&] { return claimed_ == count_ || claimed_ - delivered_ < std::ssize(slots_); });
      if (claimed_ == count_) return;
      const std::int64_t index = claimed_++;
      lock.unlock();
      Slot made;
      try {
        made.item.emplace(std::as_const(make_)(index));
      } catch (...) {
        made.error = std::current_exception();
      }
      lock.lock();
      if (made.item) slot_of(index).item.emplace(std::move(*made.item));
      slot_of(index).error = std::move(made.error);
      if (index != delivered_) continue;
      lock.unlock();  // or the reader would wake only to wait for the lock
      arrived_.notify_one();
      lock.lock();
    }
  }

  void stop() noexcept {
    {
      const std::scoped_lock lock{mutex_};
      claimed_ = count_;
    }
    room_.notify_all();
    if (pool_) threads_->end_pass(std::move(pool_), /*is_complete=*/delivered_ == count_);
  }

  std::shared_ptr<WorkerThreads> threads_;
  Make make_;
  std::int64_t count_;
  std::int64_t claimed_ = 0;
  std::int64_t delivered_ = 0;
  std::vector<Slot> slots_;
  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable arrived_;
  WorkerThreads::Pool pool_;
};

}  // namespace fulmen::detail
