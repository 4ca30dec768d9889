#pragma once

// Windows that slide over images `[batch, channel, ...]` of one, two or three dimensions.

#include <cstddef>
#include <vector>

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph::ops {

/// How the windows lie along one dimension.
struct Window {
  Index size = 1, stride = 1, padding = 0, dilation = 1;
  Size count = 1;

  /// From its first element to its last.
  [[nodiscard]] Index reach() const { return (size - 1) * dilation; }
};

using Windows = std::vector<Window>;

/// For each dimension, the rows of padding before the image and the length with all of it.
struct Margin {
  Index before;
  Size length;
};

using Margins = std::vector<Margin>;

/// The padding that the windows name, at both ends.
inline Margins margins_of(const Sizes& images, const Windows& windows) {
  Margins margins;
  for (const Window& each : windows) margins.push_back({each.padding, images[2 + margins.size()] + (2 * each.padding)});
  return margins;
}

inline Sizes with_margins(Sizes sizes, const Margins& margins) {
  for (std::size_t d = 0; d < margins.size(); ++d) sizes[2 + d] = margins[d].length;
  return sizes;
}

inline View inside(View padded, const Sizes& sizes, const Margins& margins) {
  for (std::size_t d = 0; d < margins.size(); ++d) padded = padded.narrowed(2 + d, margins[d].before, sizes[2 + d]);
  return padded;
}

inline bool are_margins_empty(const Sizes& images, const Margins& margins) {
  return images.are_same(with_margins(images, margins));
}

/// Dense, with its dimensions in this order.
inline Term padded(const Term& images, const Margins& margins, const DimOrder& order, double value = 0) {
  const View& x = images.view;
  if (are_margins_empty(x.sizes, margins)) return images.arranged(order);
  Builder& builder = *images.builder;
  View whole = builder.fresh(with_margins(x.sizes, margins), x.type, order);
  builder.write_within(whole, inside(whole, x.sizes, margins), x, images.number(value).view);
  return images.as(whole);
}

/// `[batch, channel, place of the window..., place within it...]`
inline View windows_in(const View& padded, const Windows& windows) {
  View all = padded;
  for (std::size_t d = 0; d < windows.size(); ++d) {
    all = all.narrowed(2 + d, 0, windows[d].count, windows[d].stride);
    all.sizes.push_back(windows[d].size);
    all.strides.push_back(padded.strides[2 + d] * windows[d].dilation);
  }
  return all;
}

/// Calls `visit` with each place within a window, in row-major order.
void for_each_place(const std::vector<Index>& counts, const auto& visit) {
  std::vector<Index> place(counts.size());
  for (Index left = c10::multiply_integers(counts); left > 0; --left) {
    visit(place);
    for (std::size_t d = place.size(); d-- > 0; place[d] = 0) {
      if (++place[d] < counts[d]) break;
    }
  }
}

/// The element at this place within each window.
inline View elements_at(View padded, const Windows& windows, const std::vector<Index>& place) {
  for (std::size_t d = 0; d < windows.size(); ++d)
    padded = padded.narrowed(2 + d, place[d] * windows[d].dilation, windows[d].count, windows[d].stride);
  return padded;
}

inline std::vector<Index> each_of(const Windows& windows, Index Window::* member) {
  std::vector<Index> all;
  for (const Window& window : windows) all.push_back(window.*member);
  return all;
}

/// The layout in which a SIMD vector holds neighbouring channels of a pixel, or with few channels, the same pixel of
/// several images.
inline DimOrder order_for_pixels(const View& images) {
  DimOrder order = channels_last_order(images.dim());
  if (images.sizes[1] < 8) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  return order;
}

}  // namespace fulmen::detail::graph::ops
