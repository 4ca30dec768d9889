#pragma once

// What fulmen needs to know about LibTorch's operations, where possible from their schemas and tags.

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include <fulmen/capture/trace.hpp>

namespace fulmen::detail::capture {

inline const std::string& name_of(const c10::OperatorHandle& op) { return op.operator_name().name; }

inline bool is_builtin(const c10::OperatorHandle& op) { return name_of(op).starts_with("aten::"); }

/// Whether it is any overload of one of these operations of ATen.
inline bool is_one_of(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names) {
  constexpr std::size_t prefix = std::string_view{"aten::"}.size();
  return is_builtin(op) && std::ranges::find(names, std::string_view{name_of(op)}.substr(prefix)) != names.end();
}

/// Whether it reads and changes nothing but shapes, strides and the like.
inline bool touches_no_values(const c10::OperatorHandle& op) {
  return op.hasTag(at::Tag::inplace_view) ||
         is_one_of(op, {"_fused_sdp_choice", "_has_compatible_shallow_copy_type", "_has_same_storage_numel",
                        "_nnpack_available", "_use_cudnn_ctc_loss", "is_pinned", "is_same_size", "is_set_to",
                        "record_stream", "result_type"});
}

/// Whether it is recorded with its answer, which each replay then verifies. LibTorch's attention asks `equal` to tell
/// self-attention, and always gets the same answer.
inline bool is_guard(const c10::OperatorHandle& op) { return is_one_of(op, {"equal"}); }

inline constexpr const char* other_answer = "aten::equal gave another answer than when it was recorded";

/// Whether it draws random numbers, or is someone else's and might.
inline bool may_draw(const c10::OperatorHandle& op) {
  return op.hasTag(at::Tag::nondeterministic_seeded) || !is_builtin(op);
}

inline bool only_allocates(const c10::OperatorHandle& op) {
  return is_one_of(op, {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"});
}

inline bool writes_to(const c10::Argument& argument) {
  // The schemas of batch norm do not own up to it.
  if (argument.name() == "running_mean" || argument.name() == "running_var") return true;
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

/// Whether it writes to the argument without reading it first.
inline bool overwrites(const c10::OperatorHandle& op, const c10::Argument& argument) {
  return argument.is_out() || (writes_to(argument) && is_one_of(op, {"bernoulli_", "copy_", "exponential_", "fill_",
                                                                     "normal_", "random_", "uniform_", "zero_"}));
}

/// Whether its memory, sizes, strides and type say all there is to say about it.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && tensor.has_storage() && !tensor.is_nested() && !tensor.is_quantized() &&
         !tensor.is_meta() && !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor();
}

inline bool has_data_dependent_shape(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  if (!is_one_of(op, {"index"})) {
    return op.hasTag(at::Tag::dynamic_output_shape) || is_one_of(op, {"_pack_padded_sequence"});
  }
  bool masked = false;
  for_each_operand(arguments[1], [&](const at::Tensor& index) {
    masked |= index.defined() && (index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte);
  });
  return masked;
}

inline bool returns_only_tensors(const c10::OperatorHandle& op) {
  return std::ranges::all_of(op.schema().returns(), [](const c10::Argument& result) {
    return *result.type() == *c10::TensorType::get() || *result.type() == *c10::ListType::ofTensors();
  });
}

/// Why a call cannot be replayed, if its operation and arguments show that.
inline std::optional<std::string> objection_to(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) {
  if (touches_no_values(op) || is_guard(op)) return std::nullopt;
  if (!is_builtin(op) && !op.hasTag(at::Tag::pt2_compliant_tag)) {
    return fmt::format(
        "the custom operation {} is not tagged pt2_compliant_tag, so it may do more than its schema says", name_of(op));
  }
  if (op.hasTag(at::Tag::data_dependent_output) || !returns_only_tensors(op)) {
    return fmt::format("{}{} hands a tensor's value to the host", name_of(op),
                       is_one_of(op, {"_local_scalar_dense"}) ? ", which is item()," : "");
  }
  if (has_data_dependent_shape(op, arguments)) {
    return fmt::format("the shape of what {} returns depends on the data", name_of(op));
  }
  return std::nullopt;
}

}  // namespace fulmen::detail::capture
