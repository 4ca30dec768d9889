#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <fulmen/capture/operations.hpp>

namespace fulmen::detail::capture {

/// Turns an instruction's results into its last operands, for a kernel that writes to memory that it is given.
inline void write_results_in_place(Instruction& instruction) {
  for (const auto& result : instruction.results) {
    if (result) instruction.operands.emplace_back(Operand{*result, true});
  }
  instruction.results.clear();
}

/// The overload that takes the same arguments and then the outputs, if the backend has a kernel of its own for it.
inline std::optional<c10::OperatorHandle> out_variant_of(const Instruction& instruction) {
  const c10::FunctionSchema& schema = instruction.op.schema();
  const std::string& overload = schema.overload_name();
  for (const std::string& name : {overload + "_out", std::string{"out"}, std::string{"grad_input"}}) {
    auto candidate = c10::Dispatcher::singleton().findSchema({schema.name(), name});
    if (!candidate || !candidate->hasKernelForDispatchKey(instruction.keys.highestPriorityTypeId())) continue;
    const std::span all{candidate->schema().arguments()};
    const auto same = [](const c10::Argument& a, const c10::Argument& b) { return *a.type() == *b.type(); };
    if (all.size() == schema.arguments().size() + schema.returns().size() &&
        std::ranges::equal(all.first(schema.arguments().size()), schema.arguments(), same) &&
        std::ranges::all_of(all.last(schema.returns().size()), &c10::Argument::is_out)) {
      return candidate;
    }
  }
  return std::nullopt;
}

/// Lets operations write to planned memory, and so allocate nothing. It leaves alone those that may use their output
/// as scratch space of another shape, as the losses do.
inline void use_out_variants(std::vector<Instruction>& instructions) {
  for (Instruction& instruction : instructions) {
    const bool keeps_its_shape =
        instruction.op.hasTag(at::Tag::pointwise) ||
        is_one_of(instruction.op, {"_log_softmax", "_log_softmax_backward_data", "_softmax", "_softmax_backward_data",
                                   "addmm", "baddbmm", "bmm", "cat", "gelu", "gelu_backward", "mean", "mm"});
    if (!keeps_its_shape || !is_builtin(instruction.op) || instruction.results.size() != 1 || !instruction.results[0]) {
      continue;
    }
    if (const auto variant = out_variant_of(instruction)) {
      instruction.op = *variant;
      instruction.arguments.emplace_back(at::Tensor{});
      write_results_in_place(instruction);
    }
  }
}

}  // namespace fulmen::detail::capture
