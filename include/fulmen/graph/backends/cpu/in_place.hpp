#pragma once

// Changes to weights that need no program: a target network's, and an update whose gradients are there already. On
// small tensors LibTorch's fixed cost for each would exceed the arithmetic.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <string_view>

#include <fulmen/graph/backends/cpu/backend.hpp>
#include <fulmen/graph/backends/cpu/threads.hpp>
#include <fulmen/graph/trace/extent.hpp>

namespace fulmen::detail::graph::cpu {

/// Whether the kernels can walk two tensors of floating point as one row each.
inline bool are_alike_rows(const at::Tensor& first, const at::Tensor& second) {
  const auto is_row = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.is_cpu() && is_plain(tensor) && tensor.is_non_overlapping_and_dense() &&
           !tensor.is_inference();
  };
  return is_row(first) && is_row(second) && first.dtype() == second.dtype() && first.sizes() == second.sizes() &&
         (first.strides() == second.strides() || (first.is_contiguous() && second.is_contiguous())) &&
         kernels_for(first.scalar_type()).tile(Primitive::update) != nullptr;
}

inline Strided row_of(const at::Tensor& tensor, Index first = 0) {
  const Index item = tensor.element_size();
  return {static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr())) + (first * item), 0, item};
}

inline void update_now(Update& update, const at::Tensor& gradient) {
  const QuietFloats quiet;
  const TileKernel kernel = kernels_for(gradient.scalar_type()).tile(Primitive::update);
  in_parallel(gradient.numel(), threads_for(gradient.numel()), [&](Index first, Index end) {
    kernel({.rows = 1,
            .columns = end - first,
            .operands = {row_of(gradient), row_of(gradient, first)},
            .update = &update});
  });
}

/// Carries out `_foreach_lerp_`, `_foreach_add_` of two lists or `_foreach_mul_` by a number. False if it leaves the
/// call to LibTorch.
inline bool change_lists(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  constexpr Index longest = Index{1} << 17U;  // beyond it LibTorch uses its threads
  const std::string_view name = short_name(op);
  const bool scales = name == "_foreach_mul_";
  const bool mixes = name == "_foreach_lerp_";
  if (!scales && !((mixes || name == "_foreach_add_") && arguments[1].isTensorList())) return false;
  if (!arguments.back().isDouble() && !arguments.back().isInt()) return false;
  double number = arguments.back().toScalar().toDouble();
  auto single = static_cast<float>(number);
  if (mixes && !(std::abs(single) < 0.5F)) return false;  // LibTorch then starts from the other end

  const auto targets = arguments[0].toListRef();
  const auto others = arguments[scales ? 0 : 1].toListRef();
  const auto fit = [](const c10::IValue& target, const c10::IValue& other) {
    const at::Tensor& a = target.toTensor();
    const at::Tensor& b = other.toTensor();
    return are_alike_rows(a, b) && a.numel() <= longest && (a.is_same(b) || !Extent::of(a).overlaps(Extent::of(b)));
  };
  if (targets.empty() || !std::ranges::equal(targets, others, fit)) return false;

  const QuietFloats quiet;
  const Primitive with_other = mixes ? Primitive::lerp : Primitive::multiply_add;
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const at::Tensor& target = targets[i].toTensor();
    const Strided own{static_cast<std::byte*>(target.mutable_data_ptr()), 0, target.element_size()};
    const Strided other = row_of(others[i].toTensor());
    const Strided factor{own.step == sizeof single ? reinterpret_cast<std::byte*>(&single)
                                                   : reinterpret_cast<std::byte*>(&number)};
    kernels_for(target.scalar_type())
        .tile(scales ? Primitive::multiply : with_other)(mixes ? Tile{1, target.numel(), {own, own, other, factor}}
                                                               : Tile{1, target.numel(), {own, other, factor, own}});
    target.unsafeGetTensorImpl()->bump_version();
  }
  return true;
}

}  // namespace fulmen::detail::graph::cpu
