#pragma once

// Winograd's method gives 3 by 3 pixels of a 3 by 3 convolution with 25 products in place of 81. It turns a square of
// the image and a filter into 25 numbers each, multiplies those, and turns the products back. Its error is about three
// times that of the plain sums.

#include <array>
#include <cstddef>
#include <utility>

#include <fulmen/graph/ops/windows.hpp>

namespace fulmen::detail::graph::ops {

class Winograd {
 public:
  /// `windows` are those of a convolution of these images.
  Winograd(const Term& images, Windows windows)
      : builder_{*images.builder},
        images_{images},
        windows_{std::move(windows)},
        tiles_{tiles_along(0), tiles_along(1)} {}

  /// The transforms cost in proportion to the channels, and the products to their square.
  static bool suits(const Term& images, const Size& filters, const Windows& windows) {
    const auto is_plain = [](const Window& each) {
      return each.size == 3 && each.stride == 1 && each.dilation == 1 && each.padding >= 0;
    };
    const Size& channels = images.size(1);
    if (windows.size() != 2 || !std::ranges::all_of(windows, is_plain) ||
        !images.builder->supports(winograd_input, {images.view}) || channels * filters < (channels + filters) * 10) {
      return false;
    }
    const Winograd own{images, windows};
    return own.squares() >= 24 && own.tiles_[0] * own.tiles_[1] * 5 < windows[0].count * windows[1].count;
  }

  [[nodiscard]] Term convolved(const Term& filters, bool is_mirrored) const {
    const Size& count = filters.size(0);
    View own = as_squares(builder_.arranged(filters.view, {2, 3, 1, 0}));
    if (is_mirrored) own = own.mirrored(0).mirrored(1);
    const View products = multiplied(of_images(), planes(winograd_filter, own));
    const View out = builder_.fresh({images_.size(0), count, tiles_[0] * 3, tiles_[1] * 3}, own.type, order);
    builder_.compute(winograd_output, squares_in(out, 3),
                     {unfolded(products, {images_.size(0), tiles_[0], tiles_[1], count})});
    const View wanted = out.narrowed(2, 0, windows_[0].count).narrowed(3, 0, windows_[1].count);
    return images_.as(wanted.sizes.are_same(out.sizes) ? out : builder_.copied(wanted, order));
  }

  [[nodiscard]] Term gradient_of_filters(const Term& gradient) const {
    const Term whole = padded(gradient, {{0, tiles_[0] * 3}, {0, tiles_[1] * 3}}, order);
    const View left = of_images().transposed();
    const View products = multiplied(left, planes(winograd_filter, squares_in(whole.view, 3)));
    const View out = builder_.fresh({gradient.size(1), images_.size(1), 3, 3}, left.type, DimOrder{2, 3, 1, 0});
    builder_.compute(winograd_output, as_squares(out), {unfolded(products, {1, 1, images_.size(1), gradient.size(1)})});
    return images_.as(out);
  }

 private:
  inline static const DimOrder order = channels_last_order(4);

  [[nodiscard]] Size tiles_along(std::size_t d) const { return (windows_[d].count + 2) / 3; }
  [[nodiscard]] Size squares() const { return images_.size(0) * tiles_[0] * tiles_[1]; }

  static View as_squares(const View& filters) { return filters.permuted({2, 3, 1, 0}).unsqueezed(2).unsqueezed(2); }

  [[nodiscard]] View squares_in(const View& images, Index side) const {
    return windows_in(images, {{side, 3, 0, 1, tiles_[0]}, {side, 3, 0, 1, tiles_[1]}}).permuted({4, 5, 0, 2, 3, 1});
  }

  /// 25 matrices. The gaps between them keep their elements from sharing a set of the cache.
  [[nodiscard]] View matrices(const Size& rows, const Size& columns) const {
    const Size stride = (rows * columns) + 80;
    return builder_.fresh({25, stride}, images_.view.type).restrided({25, rows, columns}, {stride, columns, 1});
  }

  static View unfolded(const View& matrices, const Sizes& each) {
    View view = matrices.restrided(each, row_major_strides(each));
    view.sizes.insert(view.sizes.begin(), 2, 5);
    view.strides.insert(view.strides.begin(), {matrices.strides[0] * 5, matrices.strides[0]});
    return view;
  }

  [[nodiscard]] View planes(Primitive transform, const View& squares) const {
    const Sizes& sizes = squares.sizes;
    View out = matrices(sizes.product(2, 5), sizes[5]);
    builder_.compute(transform, unfolded(out, {sizes[2], sizes[3], sizes[4], sizes[5]}), {squares});
    return out;
  }

  [[nodiscard]] View of_images() const {
    const Margins margins{{windows_[0].padding, (tiles_[0] * 3) + 2}, {windows_[1].padding, (tiles_[1] * 3) + 2}};
    return planes(winograd_input, squares_in(padded(images_, margins, order).view, 5));
  }

  [[nodiscard]] View multiplied(const View& a, const View& b) const {
    View out = matrices(a.sizes[1], b.sizes[2]);
    builder_.compute(matmul, out, {a, b});
    return out;
  }

  Builder& builder_;
  Term images_;
  Windows windows_;
  std::array<Size, 2> tiles_;
};

}  // namespace fulmen::detail::graph::ops
