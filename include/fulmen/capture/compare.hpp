#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <ATen/ops/allclose.h>

#include <fulmen/capture/operations.hpp>
#include <fulmen/capture/step.hpp>

namespace fulmen::detail::capture {

inline bool same_argument(const c10::IValue& a, const c10::IValue& b) {   // NOLINT(misc-no-recursion)
  if (a.isTensor() || b.isTensor()) return a.isTensor() && b.isTensor();  // operands are compared on their own
  if (a.isDouble() && b.isDouble()) {
    return std::bit_cast<std::uint64_t>(a.toDouble()) == std::bit_cast<std::uint64_t>(b.toDouble());
  }
  if (a.isList() && b.isList()) return std::ranges::equal(a.toListRef(), b.toListRef(), same_argument);
  return a.isGenerator() ? a.isSameIdentity(b) : a == b;
}

inline bool same_block(const Block& a, const Block& b) {
  if (a.origin != b.origin || a.device != b.device || a.bytes != b.bytes) return false;
  if (a.origin == Origin::outside) return a.storage._unsafe_get_target() == b.storage._unsafe_get_target();
  return a.contents.defined() ? b.contents.defined() && a.contents.equal(b.contents) : !b.contents.defined();
}

inline std::optional<std::string> difference(const Trace& recorded, const Trace& present,
                                             std::vector<Instruction> Trace::* pass) {
  const std::vector<Instruction>& before = recorded.*pass;
  const std::vector<Instruction>& now = present.*pass;
  for (std::size_t i = 0; i < std::max(before.size(), now.size()); ++i) {
    if (i >= before.size() || i >= now.size() || before[i].op != now[i].op) {
      return fmt::format("the step now runs {} where it ran {}", i < now.size() ? name_of(now[i].op) : "nothing",
                         i < before.size() ? name_of(before[i].op) : "nothing");
    }
    if (before[i].answer != now[i].answer) return other_answer;
    bool same = before[i].operands == now[i].operands && before[i].results == now[i].results &&
                before[i].autocast == now[i].autocast &&
                std::ranges::equal(before[i].arguments, now[i].arguments, same_argument);
    for_each_block(now[i], [&](std::size_t block, bool) {
      same = same && same_block(recorded.blocks[block], present.blocks[block]);
    });
    if (!same) return fmt::format("the step now gives {} other arguments than it did", name_of(now[i].op));
  }
  return std::nullopt;
}

/// The first way in which two steps differ. The comparison is exact, so the smallest change of a constant shows.
inline std::optional<std::string> difference(const Step& recorded_step, const Step& present_step) {
  const Trace& recorded = recorded_step.trace;
  const Trace& present = present_step.trace;
  if (auto found = difference(recorded, present, &Trace::forward)) return found;
  if (auto found = difference(recorded, present, &Trace::backward)) return found;
  const auto same_output = [&](const View& a, const View& b) {
    return a == b && same_block(recorded.blocks[a.block], present.blocks[b.block]);
  };
  if (!std::ranges::equal(recorded.outputs, present.outputs, same_output)) {
    return "the step now returns or logs other tensors than it did";
  }
  if (recorded_step.host_values != present_step.host_values) {
    return "the step now returns or logs other numbers than it did";
  }
  if (recorded.gradients != present.gradients ||
      !std::ranges::equal(recorded_step.leaves, present_step.leaves, &at::Tensor::is_same)) {
    return "other parameters now get gradients";
  }
  return std::nullopt;
}

/// Whether a replay's tensor equals the eager one, but for the rounding of kernels that add in no fixed order.
inline bool agree(const at::Tensor& replayed, const at::Tensor& eager) {
  if (!replayed.defined() || !eager.defined()) return replayed.defined() == eager.defined();
  if (replayed.sizes() != eager.sizes() || replayed.dtype() != eager.dtype()) return false;
  if (replayed.equal(eager)) return true;
  if (!eager.is_floating_point() && !eager.is_complex()) return false;
  const std::size_t width = c10::elementSize(c10::toRealValueType(eager.scalar_type()));
  const double tolerance = width == 8 ? 1e-11 : (width == 4 ? 1e-5 : 2e-2);  // NOLINT(*-nested-conditional-operator)
  const auto scale = eager.abs().nan_to_num(0, 0, 0).max().item<double>();
  return at::allclose(replayed, eager, 0, tolerance * scale, /*equal_nan=*/true);
}

}  // namespace fulmen::detail::capture
