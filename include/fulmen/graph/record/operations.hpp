#pragma once

// What fulmen needs to know about LibTorch's operations, where possible from their schemas and tags.

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include <fulmen/graph/ir/invocation.hpp>

namespace fulmen::detail::graph {

/// Why a step cannot be replayed. It never leaves the engine.
class Unrecordable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn, gnu::noinline]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Unrecordable{fmt::format(format, std::forward<Args>(args)...)};
}

inline const std::string& name_of(const c10::OperatorHandle& op) { return op.operator_name().name; }

/// The name of one of ATen's operations without its prefix, or else the whole name.
inline std::string_view short_name(const c10::OperatorHandle& op) {
  constexpr std::string_view prefix = "aten::";
  return std::string_view{name_of(op)}.substr(name_of(op).starts_with(prefix) ? prefix.size() : 0);
}

inline bool is_one_of(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, short_name(op)) != names.end();
}

/// Whether its memory, sizes, strides and type say all there is to say about it.
inline bool is_plain(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && tensor.has_storage() && !tensor.is_nested() && !tensor.is_quantized() &&
         !tensor.is_meta() && !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor();
}

/// The arguments of the call that is on top of the stack.
inline std::span<const c10::IValue> arguments_of(const c10::OperatorHandle& op, const c10::Stack& stack) {
  return std::span{stack}.last(op.schema().arguments().size());
}

/// What is known of an operation before its arguments are.
struct Traits {
  using Positions = std::bitset<64>;

  bool trusted;        ///< It does no more than its schema says.
  bool asks_shape;     ///< It answers from shapes and types alone.
  bool answers;        ///< It hands something other than tensors to the host.
  bool uneven;         ///< The shape of its result may depend on the data.
  bool uses_pointers;  ///< It reads values through a pointer, between the kernels that it calls.
  bool allocates;      ///< It does nothing else.
  bool views;          ///< Its result may be a view.
  bool reshapes;       ///< It may change the shape of what it writes to.
  bool draws;          ///< It may use a generator,
  bool draws_blindly;  ///< and does so without reading its tensor.
  bool sets_flag;      ///< It is `requires_grad_`.
  bool swaps_memory;   ///< It gives a tensor other memory.
  bool detaches;       ///< It is `detach` or `detach_`.
  bool transposes;     ///< It is `t`.
  Positions written{};
  Positions numbers{};       ///< Numbers that decide no shape, and so may become inputs.
  Positions free_numbers{};  ///< Those of them for which LibTorch has no special cases.

  explicit Traits(const c10::OperatorHandle& op)
      : trusted{name_of(op).starts_with("aten::") || op.hasTag(at::Tag::pt2_compliant_tag)},
        asks_shape{is_one_of(op, {"_fused_sdp_choice", "_has_same_storage_numel", "_nnpack_available",
                                  "_use_cudnn_ctc_loss", "can_cast", "is_same_size", "promote_types", "result_type"})},
        answers{!asks_shape && !std::ranges::all_of(op.schema().returns(), is_made_of_tensors)},
        uneven{op.hasTag(at::Tag::dynamic_output_shape) || is_one_of(op, {"_pack_padded_sequence"})},
        uses_pointers{always_uses_pointers(op)},
        allocates{is_one_of(
            op, {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"})},
        views{std::ranges::any_of(op.schema().returns(), [](const auto& result) { return result.alias_info(); })},
        reshapes{op.hasTag(at::Tag::inplace_view) || has_out_argument(op)},
        draws{op.hasTag(at::Tag::nondeterministic_seeded) &&
              !short_name(op).starts_with("_scaled_dot_product_flash_attention_for_cpu")},
        draws_blindly{draws && !reshapes && never_reads_to_draw(op)},
        sets_flag{is_one_of(op, {"requires_grad_"})},
        swaps_memory{is_one_of(op, {"_has_compatible_shallow_copy_type", "set_", "set_data"})},
        detaches{is_one_of(op, {"detach", "detach_"})},
        transposes{is_one_of(op, {"t"})} {
    const auto& arguments = op.schema().arguments();
    const bool is_simple = is_one_of(op, {"add", "add_", "div", "div_", "fill_", "full", "full_like", "mul", "mul_",
                                          "new_full", "rsub", "scalar_tensor", "sub", "sub_"});
    const bool takes_numbers = is_simple || op.hasTag(at::Tag::pointwise) || has_elementwise_numbers(op);
    for (std::size_t i = 0; i < std::min(arguments.size(), written.size()); ++i) {
      const c10::Argument& argument = arguments[i];
      // The schemas of batch norm do not own up to their statistics.
      written[i] = (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
                   (argument.name().starts_with("running_") && !name_of(op).ends_with("backward"));
      numbers[i] = takes_numbers && is_number(*argument.type());
      free_numbers[i] = numbers[i] && is_simple && argument.name() != "alpha";
    }
  }

  /// Whether this call's result has a shape that depends on the data.
  [[nodiscard]] bool is_uneven(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments) const {
    if (!uneven) return false;
    if (is_one_of(op, {"one_hot"})) return arguments[1].toInt() < 0;
    if (!is_one_of(op, {"index"})) return true;
    bool masked = false;
    for_each_tensor_in(arguments[1], [&](const at::Tensor& index) {
      masked |= index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte;
    });
    return masked;
  }

 private:
  static bool is_made_of_tensors(const c10::Argument& result) {
    return *result.type() == *c10::TensorType::get() || *result.type() == *c10::ListType::ofTensors();
  }

  static bool is_number(const c10::Type& type) {
    const auto optional = type.cast<c10::OptionalType>();
    const c10::TypeKind kind = optional ? optional->getElementType()->kind() : type.kind();
    return kind == c10::TypeKind::NumberType || kind == c10::TypeKind::FloatType;
  }

  static bool has_elementwise_numbers(const c10::OperatorHandle& op) {
    return is_one_of(op, {"addmm", "baddbmm", "cross_entropy_loss", "elu", "elu_", "hardtanh", "hardtanh_",
                          "huber_loss", "leaky_relu", "leaky_relu_", "masked_fill", "masked_fill_", "smooth_l1_loss",
                          "softplus", "threshold", "where"});
  }

  static bool never_reads_to_draw(const c10::OperatorHandle& op) {
    const std::string& overload = op.operator_name().overload_name;
    if (is_one_of(op, {"bernoulli", "bernoulli_"})) return overload == "p" || overload == "float";
    return !overload.starts_with("Tensor") &&
           is_one_of(op, {"cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "rand", "rand_like",
                          "randint", "randint_like", "randn", "randn_like", "random_", "randperm", "uniform_"});
  }

  static bool always_uses_pointers(const c10::OperatorHandle& op) {
    const std::string& overload = op.operator_name().overload_name;
    if (is_one_of(op, {"tensor_split"})) return overload == "tensor_indices_or_sections";
    if (is_one_of(op, {"ctc_loss"})) return overload == "Tensor";
    if (is_one_of(op, {"gru", "lstm", "rnn_relu", "rnn_tanh"})) return overload == "data";  // a packed sequence
    return is_one_of(
               op, {"_pack_padded_sequence_backward", "_pad_packed_sequence", "_reshape_from_tensor", "_rowwise_prune",
                    "_saturate_weight_to_fp16", "choose_qparams_optimized", "nanquantile", "quantile"}) ||
           short_name(op).starts_with("_sobol_engine_") || short_name(op).starts_with("fbgemm_");
  }
};

/// Works out each operation's traits once.
class TraitsTable {
 public:
  [[gnu::noinline]] const Traits& operator[](const c10::OperatorHandle& op) {
    return known_.try_emplace(op, op).first->second;
  }

 private:
  std::unordered_map<c10::OperatorHandle, Traits> known_;
};

/// Refuses a call whose operation and arguments show that it cannot be put off.
inline void require_recordable(const c10::OperatorHandle& op, const Traits& traits,
                               std::span<const c10::IValue> arguments) {
  if (!traits.trusted) {
    refuse("the custom operation {} is not tagged pt2_compliant_tag, so it may do more than its schema says",
           name_of(op));
  }
  if (traits.swaps_memory) refuse("the step gives a tensor other memory, as set_data does");
  if (traits.uses_pointers) refuse("{} reads a tensor's values on the host", name_of(op));
  if (traits.answers) {
    refuse("{}{} hands a tensor's value to the host", name_of(op),
           is_one_of(op, {"item", "_local_scalar_dense"}) ? ", which is item()," : "");
  }
  if (traits.is_uneven(op, arguments)) refuse("the shape of what {} returns depends on the data", name_of(op));
}

}  // namespace fulmen::detail::graph
