#include <fulmen/data/prefetcher.hpp>

namespace fulmen::detail {

WorkerThreads::Pool WorkerThreads::start(std::int64_t count, const std::function<void()>& work) {
  Pool pool;
  {
    const std::scoped_lock lock{mutex_};
    pool = std::exchange(idle_, nullptr);
  }
  if (!pool || std::cmp_not_equal(pool->size(), count))
    pool = std::make_shared<c10::ThreadPool>(static_cast<int>(count));
  for (std::int64_t worker = 0; worker < count; ++worker) pool->run(work);
  return pool;
}

void WorkerThreads::end_pass(Pool pool, bool is_complete) noexcept {
  constexpr int enough_passes = 4;
  constexpr std::chrono::milliseconds short_pass{100};
  pool->waitWorkComplete();
  const std::scoped_lock lock{mutex_};
  const bool is_quick = is_complete && Clock::now() - std::exchange(last_end_, Clock::now()) < short_pass;
  quick_passes_ = is_quick ? std::min(quick_passes_ + 1, enough_passes) : 0;
  idle_ = quick_passes_ == enough_passes ? std::move(pool) : nullptr;
}

}  // namespace fulmen::detail
