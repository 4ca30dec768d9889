#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/Parallel.h>
#include <c10/core/thread_pool.h>
#include <range/v3/iterator/default_sentinel.hpp>

namespace fulmen::detail {

/// A loader's threads. They end with their pass, unless short passes keep following each other: starting them would
/// then be much of the work, so they wait for the next, for as long as the loader lives.
class WorkerThreads {
 public:
  using Pool = std::shared_ptr<c10::ThreadPool>;

  /// Runs `work`, which does not throw, on each of `count` threads.
  Pool start(std::int64_t count, const std::function<void()>& work);

  /// Waits until the work has returned.
  void end_pass(Pool pool, bool is_complete) noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  Pool idle_;
  int quick_passes_ = 0;
  Clock::time_point last_end_;
};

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

  ~Prefetcher() {
    {
      const std::scoped_lock lock{mutex_};
      claimed_ = count_;
    }
    room_.notify_all();
    if (pool_) threads_->end_pass(std::move(pool_), /*is_complete=*/delivered_ == count_);
  }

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

/// A range-v3 cursor over `make(first)` to `make(end - 1)`. Its workers start at the first read, so asking a pass for
/// its size costs no thread, and they stop when the last copy of the cursor goes.
template <class Make>
class PrefetchCursor {
  using Batch = std::invoke_result_t<const Make&, std::int64_t>;

 public:
  using single_pass = std::true_type;

  PrefetchCursor() = default;
  PrefetchCursor(Make make, std::int64_t first, std::int64_t end, std::int64_t workers, std::int64_t depth,
                 std::shared_ptr<WorkerThreads> threads)
      : pass_{new Progress{std::move(make), first, end, workers, depth, std::move(threads), {}, {}}} {}

  [[nodiscard]] Batch& read() const {
    Progress& pass = *pass_;
    if (pass.batch) return *pass.batch;
    // Without init_num_threads, MKL would ignore the program's thread count on a new thread.
    if (!pass.ahead)
      pass.ahead.emplace(From{&pass.make, pass.index}, pass.end - pass.index, pass.workers, pass.depth,
                         at::init_num_threads, pass.threads);
    try {
      return pass.batch.emplace(pass.ahead->next());
    } catch (...) {
      pass.ahead.reset();
      throw;
    }
  }

  void next() {
    if (!pass_->batch) pass_->ahead.reset();  // a batch was passed over: the next read starts afresh behind it
    pass_->batch.reset();
    ++pass_->index;
  }

  [[nodiscard]] bool equal(ranges::default_sentinel_t end) const { return distance_to(end) == 0; }
  [[nodiscard]] std::ptrdiff_t distance_to(ranges::default_sentinel_t /*end*/) const {
    return std::max<std::int64_t>(0, pass_->end - pass_->index);
  }

 private:
  struct From {
    const Make* make;
    std::int64_t first;
    Batch operator()(std::int64_t offset) const { return (*make)(first + offset); }
  };

  struct Progress {
    Make make;
    std::int64_t index, end, workers, depth;
    std::shared_ptr<WorkerThreads> threads;
    std::optional<Batch> batch;
    std::optional<Prefetcher<From>> ahead;
  };

  std::shared_ptr<Progress> pass_;
};

}  // namespace fulmen::detail
