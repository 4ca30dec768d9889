#pragma once

// Indexing by a mask gives a size that depends on the data. Like LibTorch, the engine turns the mask into indices
// first. That is a read, and the indexing is then an ordinary call whose indices have a size that varies.

#include <cstddef>
#include <optional>

#include <ATen/ops/nonzero.h>

#include <fulmen/graph/trace/interception.hpp>
#include <fulmen/graph/trace/traits.hpp>

namespace fulmen::detail::graph {

/// `value_of` gives a mask as a real tensor.
inline c10::IValue without_masks(const at::Tensor& indexed, c10::ArrayRef<c10::IValue> indices,
                                 c10::function_ref<at::Tensor(const at::Tensor&)> value_of) {
  c10::List<std::optional<at::Tensor>> plain;
  for (const c10::IValue& given : indices) {
    const at::Tensor index = given.isTensor() ? given.toTensor() : at::Tensor{};
    if (!index.defined() || !Traits::is_mask(index)) {
      plain.push_back(index.defined() ? std::optional{index} : std::nullopt);
      continue;
    }
    const auto first = static_cast<Index>(plain.size());
    if (index.scalar_type() != c10::kBool || index.dim() == 0 || first + index.dim() > indexed.dim() ||
        index.sizes() != indexed.sizes().slice(plain.size(), index.sizes().size())) {
      refuse("the step indexes by a mask of bytes, or of another shape than its tensor's");
    }
    const at::Tensor mask = value_of(index);
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    const at::Tensor places = at::nonzero(mask);
    for (Index d = 0; d < index.dim(); ++d) plain.push_back(places.select(1, d));
  }
  return plain;
}

/// The indices that stand for the real mask of `masked_select`, which may be broadcast.
inline c10::IValue places_selected(const at::Tensor& indexed, const at::Tensor& mask) {
  const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
  const c10::IValue whole = mask.expand(indexed.sizes());
  return without_masks(indexed, whole, [](const at::Tensor& real) { return real; });
}

}  // namespace fulmen::detail::graph
