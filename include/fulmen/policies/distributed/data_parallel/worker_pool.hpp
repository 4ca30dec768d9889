#pragma once

#include <cstddef>
#include <list>

#include <ATen/autocast_mode.h>
#include <c10/core/thread_pool.h>
#include <c10/util/FunctionRef.h>

namespace fulmen::detail {

/// Threads that live as long as the pool. Task `i` always runs on the same one, and task 0 on the caller's.
class WorkerPool {
 public:
  explicit WorkerPool(std::size_t size);

  /// Calls `task(i)` for each `i` below `count` at once, under the caller's grad mode and autocast. When all have
  /// ended, rethrows the exception of the lowest `i` that had one.
  void run(std::size_t count, c10::function_ref<void(std::size_t)> task);

 private:
  std::list<c10::ThreadPool> threads_;  // one each
};

}  // namespace fulmen::detail
