#pragma once

#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

#include <fulmen/capture/memory.hpp>
#include <fulmen/capture/operations.hpp>
#include <fulmen/core/random.hpp>

namespace fulmen::detail::capture {

/// Saves all that a replay changes outside itself, so that it can be undone: buffers, the batch, and generators.
class Snapshot {
 public:
  Snapshot(const Trace& trace, const Memory& memory) {
    for (std::size_t i = 0; i < trace.blocks.size(); ++i) {
      const Block& block = trace.blocks[i];
      if (block.written && block.outlives_step()) blocks_.emplace_back(memory.bytes(i), at::Tensor{});
    }
    const auto add = [&](const auto& /*name*/, const at::Generator& generator) {
      generators_.emplace_back(generator, at::Tensor{});
    };
    bool draws = false;  // if it does not, another thread's draws must not be undone
    for (const Instruction* instruction : instructions_of(trace)) {
      draws |= may_draw(instruction->op);
      for (const c10::IValue& argument : instruction->arguments) {
        if (argument.isGenerator()) add("", argument.toGenerator());
      }
    }
    if (draws) for_each_generator(trace.device, add);
  }

  /// The memory must be bound.
  void take() {
    for (auto& [bytes, saved] : blocks_) saved = bytes.clone();
    for (auto& [generator, saved] : generators_) {
      const std::scoped_lock lock{generator.mutex()};
      saved = generator.get_state();
    }
  }

  void restore() {
    for (auto& [bytes, saved] : blocks_) bytes.copy_(std::exchange(saved, {}));
    for (auto& [generator, saved] : generators_) {
      const std::scoped_lock lock{generator.mutex()};
      generator.set_state(saved);
    }
  }

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> blocks_;
  std::vector<std::pair<at::Generator, at::Tensor>> generators_;
};

}  // namespace fulmen::detail::capture
