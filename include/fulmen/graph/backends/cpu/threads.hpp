#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include <fulmen/graph/backends/runtime/quiet_floats.hpp>
#include <fulmen/graph/ir/index.hpp>
#include <fulmen/tensor/threads.hpp>

namespace fulmen::detail::graph::cpu {

/// Its contents last until the thread asks again.
inline std::byte* scratch_of_this_thread(Index bytes) {
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  thread_local std::vector<Line> lines;
  if (std::ssize(lines) * 64 < bytes) lines.resize(static_cast<std::size_t>(divide_up(bytes, 64)));
  return reinterpret_cast<std::byte*>(lines.data());
}

/// Calls `part(first, end)` for ranges that together cover `count` items. The caller must hold a `QuietFloats`.
void in_parallel(Index count, Index threads, const auto& part) {
  if (threads == 1) return part(Index{0}, count);  // NOLINT(*-void-value)
  share_out(count, threads, [&](Index first, Index end) {
    const QuietFloats quiet;
    part(first, end);
  });
}

}  // namespace fulmen::detail::graph::cpu
