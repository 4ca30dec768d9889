#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include <fulmen/capture/operations.hpp>

namespace fulmen::detail::capture {

/// Whether it matters even if nothing reads what it writes: it draws random numbers, asserts, or is someone else's.
inline bool has_other_effects(const c10::OperatorHandle& op) { return may_draw(op) || op.schema().returns().empty(); }

/// Drops the operations whose results reach no output, no gradient and no memory that outlives the step.
inline void drop_dead_code(Trace& trace) {
  std::vector<bool> needed;
  needed.reserve(trace.blocks.size());
  for (const Block& block : trace.blocks) needed.push_back(block.outlives_step());
  for (const View& output : trace.outputs) needed[output.block] = true;
  for (const auto& gradient : trace.gradients) {
    if (gradient) needed[gradient->block] = true;
  }
  for (std::vector<Instruction>* pass : {&trace.backward, &trace.forward}) {
    std::vector<Instruction> kept;
    for (; !pass->empty(); pass->pop_back()) {
      Instruction& instruction = pass->back();
      bool live = instruction.answer.has_value() || has_other_effects(instruction.op);
      for_each_block(instruction, [&](std::size_t block, bool written) { live |= written && needed[block]; });
      if (!live) continue;
      for_each_block(instruction, [&](std::size_t block, bool) { needed[block] = true; });
      kept.push_back(std::move(instruction));
    }
    pass->assign(kept.rbegin(), kept.rend());
  }
}

}  // namespace fulmen::detail::capture
