#include <exception>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>

#include <fulmen/policies/distributed/data_parallel/worker_pool.hpp>
#include <fulmen/run/span.hpp>
#include <fulmen/tensor/autocast.hpp>

namespace fulmen::detail {

WorkerPool::WorkerPool(std::size_t size) {
  // Without that call, MKL ignores the program's thread count.
  while (threads_.size() + 1 < size) threads_.emplace_back(1, /*numa_node_id=*/-1, [] { at::init_num_threads(); });
}

void WorkerPool::run(std::size_t count, c10::function_ref<void(std::size_t)> task) {
  std::vector<std::exception_ptr> errors(count);
  const auto attempt = [&](std::size_t index) {
    try {
      task(index);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  };
  const at::ThreadLocalState settings;
  const bool caches_casts = at::autocast::is_autocast_cache_enabled();
  auto thread = threads_.begin();
  for (std::size_t index = 1; index < count; ++index) {
    thread++->run([&, index] {
      const MutedSpans muted;
      const at::ThreadLocalStateGuard guard{settings};
      at::autocast::set_autocast_cache_enabled(caches_casts);
      attempt(index);
    });
  }
  if (count > 0) attempt(0);
  for (c10::ThreadPool& each : threads_) each.waitWorkComplete();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace fulmen::detail
