#pragma once

#include <algorithm>
#include <cstdint>

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/arange.h>
#include <c10/util/FunctionRef.h>

namespace fulmen::detail {

/// How many threads are worth waking for so much work, counted in elements of an elementwise operation.
inline std::int64_t threads_for(std::int64_t work) {
  constexpr std::int64_t work_per_thread = std::int64_t{1} << 17U;
  return work < 2 * work_per_thread ? 1 : std::min<std::int64_t>(at::get_num_threads(), work / work_per_thread);
}

/// Runs `task(0)` to `task(count - 1)` on LibTorch's threads. `at::parallel_for` is a template that uses one thread
/// unless the program is built with OpenMP, whereas an iterator's loop was compiled with LibTorch.
inline void run_tasks(std::int64_t count, c10::function_ref<void(std::int64_t)> task) {
  const at::Tensor numbers = at::arange(count, at::kLong);
  const auto some = [&](char** data, const std::int64_t* strides, std::int64_t size, std::int64_t /*one*/) {
    for (std::int64_t i = 0; i < size; ++i) task(*reinterpret_cast<const std::int64_t*>(data[0] + (i * strides[0])));
  };
  at::TensorIteratorConfig{}.add_const_input(numbers).build().for_each(some, /*grain_size=*/1);
}

/// Calls `part(first, end)` for ranges that together cover `count` items.
void share_out(std::int64_t count, std::int64_t threads, const auto& part) {
  threads = std::min(threads, count);
  if (threads > 1) {
    run_tasks(threads, [&](std::int64_t task) { part(count * task / threads, count * (task + 1) / threads); });
  } else {
    part(std::int64_t{0}, count);
  }
}

}  // namespace fulmen::detail
