#pragma once

// Changes to weights that need no program: a target network's, and an update whose gradients are there already. On
// small tensors LibTorch's fixed cost for each would exceed the arithmetic.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include <fulmen/graph/engine.hpp>
#include <fulmen/graph/kernels/targets.hpp>
#include <fulmen/graph/record/inputs.hpp>

namespace fulmen::detail::graph {

inline Strided row_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr())), 0, sizeof(float)};
}

/// Carries out `_foreach_lerp_`, `_foreach_add_` of two lists or `_foreach_mul_` by a number. False if it is another
/// call.
inline bool change_lists(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  const bool scales = is_one_of(op, {"_foreach_mul_"});
  const bool mixes = is_one_of(op, {"_foreach_lerp_"});
  if (!scales && !((mixes || is_one_of(op, {"_foreach_add_"})) && arguments[1].isTensorList())) return false;
  if (!arguments.back().isDouble() && !arguments.back().isInt()) return false;
  auto number = static_cast<float>(arguments.back().toScalar().toDouble());
  if (mixes && !(std::abs(number) < 0.5F)) return false;  // LibTorch then starts from the other end

  const auto targets = arguments[0].toListRef();
  const auto others = arguments[scales ? 0 : 1].toListRef();
  const auto fit = [](const c10::IValue& target, const c10::IValue& other) {
    const at::Tensor& a = target.toTensor();
    const at::Tensor& b = other.toTensor();
    return is_short_row(a) &&
           (a.is_same(b) || (is_short_row(b) && a.sizes() == b.sizes() && !Extent::of(a).overlaps(Extent::of(b))));
  };
  if (targets.empty() || !std::ranges::equal(targets, others, fit)) return false;

  const Strided factor{reinterpret_cast<std::byte*>(&number), 0, 0};
  const Function with_other = mixes ? Function::lerp : Function::multiply_add;
  const Function function = scales ? Function::multiply : with_other;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const at::Tensor& target = targets[i].toTensor();
    const Strided own{static_cast<std::byte*>(target.mutable_data_ptr()), 0, sizeof(float)};
    const Strided other = row_of(others[i].toTensor());
    chosen_kernels()->map[static_cast<std::size_t>(function)](mixes
                                                                  ? Tile{1, target.numel(), {own, own, other, factor}}
                                                                  : Tile{1, target.numel(), {own, other, factor, own}});
    target.unsafeGetTensorImpl()->bump_version();
  }
  return true;
}

}  // namespace fulmen::detail::graph
