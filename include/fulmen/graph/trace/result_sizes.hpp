#pragma once

// Gives the results of a kernel the sizes that its operation's rule derives.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>

#include <fulmen/graph/trace/symbolic_tensor.hpp>
#include <fulmen/graph/trace/traits.hpp>

namespace fulmen::detail::graph {

inline bool has_symbols(const Node& call) {
  return !std::ranges::all_of(call.reads, &View::is_constant) ||
         std::ranges::any_of(call.invocation->arguments, [](const Argument& each) { return !each.sizes.empty(); });
}

inline void pin_arguments(const Node& call) {
  for (const View& view : call.reads) pin_sizes(view.sizes), pin_sizes(view.strides), pin_sizes(view.offset);
  for (const Argument& argument : call.invocation->arguments) pin_sizes(argument.sizes);
}

/// The symbolic layout of a result, unless the rule's `derived` one disagrees with the `real` tensor. New memory has
/// its dimensions in the order that LibTorch has chosen.
inline std::optional<View> confirmed(const View& derived, View real, bool is_view) {
  if (!derived.sizes.have_values(real.sizes.values())) return std::nullopt;
  const bool has_strides = derived.strides.size() == real.dim();
  if (is_view && !has_strides) return std::nullopt;
  Sizes strides = has_strides ? derived.strides : dense_strides(derived.sizes, real.order());
  for (std::size_t d = 0; d < real.dim(); ++d) {
    if (strides[d].value() == real.strides[d].value()) {
      real.strides[d] = strides[d];
    } else if (real.sizes[d] > 1) {
      return std::nullopt;
    }
  }
  // The stride of a dimension of size 1 moves nothing, but a product's kernel may be chosen by it. LibTorch takes
  // another dimension's stride for it, or that one's extent.
  for (std::size_t d = real.dim(); d-- > 0;) {
    for (std::size_t i = 1; i < real.dim() && strides[d].value() != real.strides[d].value(); ++i) {
      const std::size_t other = (d + i) % real.dim();
      for (const Size& guess : {real.strides[other], real.strides[other] * derived.sizes[other]}) {
        if (guess.value() == real.strides[d].value()) real.strides[d] = strides[d] = guess;
      }
    }
  }
  if (is_view && derived.offset.value() != real.offset.value()) return std::nullopt;
  real.sizes = derived.sizes;
  if (is_view) real.offset = derived.offset;
  return real;
}

/// Replaces `results` by symbolic tensors. `given` are the tensors among the call's arguments. Where there is no rule
/// to follow, their sizes are pinned.
inline void give_sizes(const Node& call, const Traits& traits, std::span<const at::Tensor> given,
                       std::span<c10::IValue> results, const SymbolicTensor::Switch& shows_symbols) {
  const bool resizes = traits.reshapes && !traits.views_in_place;
  const Layouts derived = traits.row.sizes != nullptr && !resizes ? traits.row.sizes(NamedArguments{call}) : Layouts{};
  std::size_t next = 0;
  const auto with_sizes = [&](const at::Tensor& result) {
    const std::size_t place = next++;
    if (!result.defined()) return result;
    const bool is_given = std::ranges::any_of(given, [&](const at::Tensor& each) { return each.is_same(result); });
    if (is_given && !traits.reshapes) return result;
    const bool is_view = std::ranges::any_of(given, [&](const at::Tensor& each) { return each.is_alias_of(result); });
    const View real = View::of(result);
    std::optional<View> layout = place < derived.size() ? confirmed(derived[place], real, is_view) : std::nullopt;
    if (!layout && !is_view && place >= derived.size() && (real.dim() == 0 || (!derived.empty() && real.is_empty())))
      layout = real;
    SymbolicTensor* const own = is_given ? SymbolicTensor::behind(result) : nullptr;
    if (!layout || (is_given && own == nullptr)) {
      pin_arguments(call);
      layout = real;
    }
    if (own != nullptr) own->set_layout(*layout);
    return is_given ? result : SymbolicTensor::make(result, *layout, shows_symbols);
  };
  for (c10::IValue& result : results) {
    if (result.isTensor()) {
      result = with_sizes(result.toTensor());
    } else if (result.isTensorList()) {
      const c10::List<at::Tensor> list = result.toTensorList();
      for (std::size_t i = 0; i < list.size(); ++i) list.set(i, with_sizes(list.get(i)));
    } else if (!result.isNone() && traits.row.sizes == nullptr && traits.name != "_fused_sdp_choice") {
      pin_arguments(call);  // an answer from shapes
    }
  }
}

}  // namespace fulmen::detail::graph
