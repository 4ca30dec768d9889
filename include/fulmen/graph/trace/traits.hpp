#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <span>
#include <string_view>
#include <unordered_map>

#include <fulmen/graph/ops/table.hpp>

namespace fulmen::detail::graph {

/// What is known of an operation before its arguments are: from its schema, its tags and its row.
struct Traits {
  using Positions = std::bitset<64>;

  Row row;
  std::string_view name;
  bool is_aten;
  bool is_trusted;           ///< It does no more than its schema says.
  bool answers;              ///< It hands something other than tensors to the host.
  bool uses_pointers;        ///< It reads values through a pointer, between the kernels that it calls.
  bool views;                ///< Its result may be a view.
  bool views_in_place;       ///< It changes its tensor's layout, and no value.
  bool reshapes;             ///< It may change the shape of what it writes to.
  bool draws;                ///< It may use a generator,
  bool draws_by_shape;       ///< and does so without reading a tensor.
  bool sets_flag;            ///< It is `requires_grad_`.
  bool detaches;             ///< It is `detach` or `detach_`.
  bool transposes;           ///< It is `t`.
  bool is_index;             ///< It indexes by tensors, which may be masks.
  bool is_ordinary = false;  ///< It can be put off whatever its arguments are.
  // These are sets of its arguments.
  Positions written{};
  Positions statistics{};    ///< A norm's running statistics. Its schema does not say that it writes to them.
  Positions numbers{};       ///< Numbers that decide no shape, and so may become inputs.
  Positions free_numbers{};  ///< Those of them for which LibTorch has no special cases.
  Positions sizes{};         ///< Integers, or lists of them, that may become symbols.

  explicit Traits(const c10::OperatorHandle& op)
      : row{row_of(op)},
        name{short_name(op)},
        is_aten{name_of(op).starts_with("aten::")},
        is_trusted{is_aten || op.hasTag(at::Tag::pt2_compliant_tag)},
        // A GPU's attention returns the lengths of its arguments too.
        answers{!has(asks_shape) && !name.starts_with("_scaled_dot_product") &&
                !std::ranges::all_of(op.schema().returns(), is_made_of_tensors)},
        uses_pointers{has(Trait::uses_pointers) || name.starts_with("_sobol_engine_") || name.starts_with("fbgemm_")},
        views{std::ranges::any_of(op.schema().returns(), [](const auto& result) { return result.alias_info(); })},
        views_in_place{op.hasTag(at::Tag::inplace_view)},
        reshapes{views_in_place || has_out_argument(op)},
        draws{op.hasTag(at::Tag::nondeterministic_seeded) && !name.ends_with("_backward") &&
              !name.ends_with("_for_cpu")},
        draws_by_shape{draws && !reshapes && has(Trait::draws_by_shape) &&
                       !op.operator_name().overload_name.starts_with("Tensor")},
        sets_flag{name == "requires_grad_"},
        detaches{plain_name(op) == "detach"},
        transposes{name == "t"},
        is_index{name == "index" || plain_name(op) == "index_put"},
        may_be_data_dependent_{op.hasTag(at::Tag::dynamic_output_shape) || has(data_dependent)},
        training_{std::min(position_of(op, "training"), position_of(op, "use_input_stats"))} {
    const auto& arguments = op.schema().arguments();
    const bool has_numbers = has(takes_any_number) || has(takes_numbers) || op.hasTag(at::Tag::pointwise);
    for (std::size_t i = 0; i < std::min(arguments.size(), written.size()); ++i) {
      const c10::Argument& argument = arguments[i];
      statistics[i] = argument.name().starts_with("running_") && !name.ends_with("backward");
      written[i] = statistics[i] || (argument.alias_info() != nullptr && argument.alias_info()->isWrite());
      const c10::TypeKind kind = innermost_kind(argument.real_type());
      const bool is_number = (kind == c10::TypeKind::NumberType || kind == c10::TypeKind::FloatType) &&
                             argument.type()->kind() != c10::TypeKind::ListType;
      numbers[i] = has_numbers && is_number;
      free_numbers[i] = numbers[i] && has(takes_any_number) && argument.name() != "alpha";
      sizes[i] = kind == c10::TypeKind::SymIntType || (has(takes_sizes) && is_number);
    }
    is_ordinary = is_trusted && !answers && !uses_pointers && !may_be_data_dependent_ && !is_index &&
                  !has(swaps_memory) && !has(consults_switches) && written.none() && !op.schema().returns().empty();
  }

  [[nodiscard]] bool has(Trait trait) const { return (row.traits & trait) != 0; }

  /// The arguments that this call writes to.
  [[nodiscard]] Positions written_by(std::span<const c10::IValue> arguments) const {
    return statistics.any() && training_ != none && !arguments[training_].toBool() ? Positions{} : written;
  }

  /// Whether the size of this call's result depends on the data.
  [[nodiscard]] bool is_data_dependent(std::span<const c10::IValue> arguments) const {
    if (!may_be_data_dependent_) return false;
    if (name == "one_hot") return arguments[1].isInt() && arguments[1].toInt() < 0;
    return !is_index || has_mask(arguments[1]);
  }

  static bool is_mask(const at::Tensor& index) {
    return index.scalar_type() == c10::kBool || index.scalar_type() == c10::kByte;
  }

  static bool has_mask(const c10::IValue& indices) {
    bool found = false;
    for_each_tensor_in(indices, [&](const at::Tensor& index) { found |= is_mask(index); });
    return found;
  }

 private:
  static bool is_made_of_tensors(const c10::Argument& result) {
    return *result.type() == *c10::TensorType::get() || *result.type() == *c10::ListType::ofTensors();
  }

  /// The kind of type inside any lists and optionals.
  static c10::TypeKind innermost_kind(c10::TypePtr type) {
    while (type->kind() == c10::TypeKind::OptionalType || type->kind() == c10::TypeKind::ListType)
      type = type->containedType(0);
    return type->kind();
  }

  bool may_be_data_dependent_;
  std::size_t training_;  // the argument that says whether a norm is training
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

void for_each_tensor_at(Traits::Positions positions, std::span<const c10::IValue> arguments, const auto& visit) {
  for (std::size_t i = 0; positions.any(); ++i, positions >>= 1) {
    if (positions[0]) for_each_tensor_in(arguments[i], visit);
  }
}

/// Refuses a call whose operation and arguments show that it cannot be put off.
inline void require_recordable(const c10::OperatorHandle& op, const Traits& traits,
                               std::span<const c10::IValue> arguments) {
  if (!traits.is_trusted) {
    refuse("the custom operation {} is not tagged pt2_compliant_tag, so it may do more than its schema says",
           name_of(op));
  }
  if (traits.has(swaps_memory)) refuse("the step gives a tensor other memory, as set_data does");
  if (traits.uses_pointers) refuse("{} reads a tensor's values on the host", name_of(op));
  if (traits.answers) {
    refuse("{}{} hands a tensor's value to the host", name_of(op),
           traits.name == "item" || traits.name == "_local_scalar_dense" ? ", which is item()," : "");
  }
  if (traits.is_data_dependent(arguments)) refuse("the shape of what {} returns depends on the data", name_of(op));
}

}  // namespace fulmen::detail::graph
