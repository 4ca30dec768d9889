#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

#include <fulmen/capture/trace.hpp>

namespace fulmen::detail::capture {

/// Where the blocks of a step's own live. Instructions are counted through forward and then backward.
struct MemoryPlan {
  struct Buffer {
    c10::Device device;
    std::size_t bytes;
  };

  std::vector<Buffer> buffers;
  std::vector<std::optional<std::size_t>> buffer_of;  ///< By block. Blocks that are never in use together share one.
  std::vector<bool> allocated_by_kernel;              ///< By block.
  std::vector<std::vector<std::size_t>> released;     ///< By instruction: those of the latter that it is last to use.
};

inline MemoryPlan plan_memory(const Trace& trace) {
  constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
  const std::vector<const Instruction*> instructions = instructions_of(trace);
  MemoryPlan plan;
  plan.buffer_of.resize(trace.blocks.size());
  plan.allocated_by_kernel.resize(trace.blocks.size());
  plan.released.resize(instructions.size());

  std::vector<std::size_t> last_use(trace.blocks.size());
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    for_each_block(*instructions[i], [&](std::size_t block, bool) { last_use[block] = i; });
    for (const auto& result : instructions[i]->results) {
      if (result) plan.allocated_by_kernel[result->block] = true;
    }
  }
  std::vector<bool> settled(trace.blocks.size());
  for (const View& output : trace.outputs) last_use[output.block] = never;
  for (const auto& gradient : trace.gradients) {
    if (gradient) settled[gradient->block] = true;  // it leaves the program, so it shares with nothing
  }

  std::vector<std::size_t> busy_until;
  const auto free_buffer = [&](const Block& block, std::size_t now) {
    for (std::size_t i = plan.buffers.size(); i-- > 0;) {
      const auto [device, bytes] = plan.buffers[i];
      if (busy_until[i] < now && device == block.device && bytes >= block.bytes && bytes <= 2 * block.bytes) return i;
    }
    plan.buffers.push_back({block.device, block.bytes});
    busy_until.push_back(0);
    return plan.buffers.size() - 1;
  };
  for (std::size_t now = 0; now < instructions.size(); ++now) {
    for_each_block(*instructions[now], [&](std::size_t index, bool) {
      const Block& block = trace.blocks[index];
      const bool temporary = block.origin == Origin::blank || block.origin == Origin::computed;
      if (!temporary || block.contents.defined() || settled[index]) return;
      settled[index] = true;
      if (!plan.allocated_by_kernel[index]) {
        plan.buffer_of[index] = free_buffer(block, now);
        busy_until[*plan.buffer_of[index]] = last_use[index];
      } else if (last_use[index] != never) {
        plan.released[last_use[index]].push_back(index);
      }
    });
  }
  return plan;
}

}  // namespace fulmen::detail::capture
