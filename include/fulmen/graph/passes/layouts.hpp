#pragma once

// A result need not lie as LibTorch would lay it out. Images stay with their channels last from one convolution to the
// next, and a transposition is not carried out until something needs it. Each such result still gets a copy in the
// usual layout, which is dead code unless a reader cannot do without it.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph {

/// What a view of the usual layout shows, as a view of the actual one. There is none if one of its dimensions runs
/// across two that no longer continue each other.
inline std::optional<View> translated(const View& view, const Rearrangement& rearrangement) {
  const auto& [usual, actual] = rearrangement;
  if (view.type != usual.type || view.is_conjugate || view.is_negative) return std::nullopt;
  struct Stretch {
    Size size, usual_stride, stride, last{};
  };
  std::vector<Stretch> stretches;  // from the outermost in
  for (const std::size_t d : usual.order()) {
    const Size& size = usual.sizes[d];
    if (size == 1) continue;
    const bool continues = !stretches.empty() && stretches.back().stride == actual.strides[d] * size;
    if (!continues) stretches.push_back({1, 0, 0});
    stretches.back() = {stretches.back().size * size, usual.strides[d], actual.strides[d]};
  }

  View result = view;
  result.value = actual.value;
  result.offset = actual.offset;
  Size rest = view.offset;
  for (Stretch& stretch : stretches) {
    stretch.last = rest < stretch.usual_stride ? 0 : rest / stretch.usual_stride;
    rest = rest - (stretch.last * stretch.usual_stride);
    result.offset = result.offset + (stretch.last * stretch.stride);
  }
  for (std::size_t d = 0; d < view.dim(); ++d) {
    const Size& stride = view.strides[d];
    if (view.sizes[d] == 1 || stride == 0) continue;
    const auto own = std::ranges::find_if(stretches, [&](const Stretch& each) { return each.usual_stride <= stride; });
    if (own == stretches.end() || stride % own->usual_stride != 0) return std::nullopt;
    const Size step = stride / own->usual_stride;
    own->last = own->last + ((view.sizes[d] - 1) * step);
    if (own->last >= own->size) return std::nullopt;
    result.strides[d] = step * own->stride;
  }
  return result;
}

}  // namespace fulmen::detail::graph
