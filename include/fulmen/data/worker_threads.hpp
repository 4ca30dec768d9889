#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include <c10/core/thread_pool.h>

namespace fulmen::detail {

/// A loader's threads. They end with their pass, unless short passes keep following each other: starting them would
/// then be much of the work, so they wait for the next, for as long as the loader lives.
class WorkerThreads {
 public:
  using Pool = std::shared_ptr<c10::ThreadPool>;

  /// Runs `work`, which does not throw, on each of so many threads that have nothing else to do.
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

}  // namespace fulmen::detail
