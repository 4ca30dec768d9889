#pragma once

// Pooling has nodes for each element of a window, and each of those works on all windows at once.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

#include <fulmen/graph/ops/windows.hpp>

namespace fulmen::detail::graph::ops {

inline NamedArguments::Name pooling_stride(Args args) {
  return args.sizes("stride").empty() ? "kernel_size" : "stride";
}

template <std::size_t dims>
Layouts pooling_sizes(Args args) {
  Sizes sizes = args.view("self").sizes;
  for (std::size_t d = 0; d < dims; ++d) {
    const auto along = [&](NamedArguments::Name name) { return args.each(name, dims)[d]; };
    const Index stride = along(pooling_stride(args));
    const Index reach = ((along("kernel_size") - 1) * (args.has("dilation") ? along("dilation") : 1)) + 1;
    Size& size = sizes[sizes.size() - dims + d];
    const Size last = (size + (2 * along("padding")) - reach + (args.flag("ceil_mode") ? stride - 1 : 0)) / stride;
    size = args.flag("ceil_mode") && last * stride >= size + along("padding") ? last : last + 1;
  }
  return shapes({sizes, sizes});
}

/// For an operation that is told the last sizes of its result.
inline Layouts given_output_size(Args args) {
  Sizes sizes = args.view("self").sizes;
  const Sizes last = args.sizes("output_size");
  std::ranges::copy_backward(last, sizes.end());
  return shapes({sizes, sizes});
}

class Pooling {
 public:
  /// `out` is the result of the forward pass.
  Pooling(Op op, std::size_t dims, const View& out) : op_{op}, sizes_{op.view("self").sizes} {
    if (sizes_.size() != 2 + dims) return;
    order_ = order_for_pixels(op.view("self"));
    for (std::size_t d = 0; d < dims; ++d) {
      const auto along = [&](NamedArguments::Name name) { return op.each(name, dims)[d]; };
      const Window& window =
          windows_.emplace_back(Window{along("kernel_size"), along(pooling_stride(op)), along("padding"),
                                       op.has("dilation") ? along("dilation") : 1, out.sizes[2 + d]});
      const Index beyond = op.flag("ceil_mode") ? window.stride - 1 : 0;
      margins_.push_back({window.padding, sizes_[2 + d] + ((2 * window.padding) + beyond)});
    }
  }

  /// The maximum of each window and its place in its image: the first of equals, or the last NaN.
  [[nodiscard]] Terms largest() const {
    if (!(op_.builder.target.is_file && op_.node.has_one_result ? suits() : can_count_places())) return {};
    const View source = padded(op_["self"], margins_, order_, -std::numeric_limits<double>::infinity()).view;
    Term step = op_.number(0);  // from the window's corner. It begins at the first real pixel.
    for (std::size_t d = 0; d < windows_.size(); ++d) {
      if (windows_[d].padding > 0) step = step + map(relu, 0 - starts(d));
    }
    const Term corner = corners();
    std::optional<Term> best;
    for_each_place(each_of(windows_, &Window::size), [&](const std::vector<Index>& place) {
      const Term value = op_.term(elements_at(source, windows_, place));
      if (best) step = where(map(greater_or_nan, value, *best), offset_of(place), step);
      best = best ? map(maximum, *best, value) : value;
    });
    return op_.node.writes.size() == 1 ? Terms{*best} : Terms{*best, (step + corner).to(c10::kLong)};
  }

  [[nodiscard]] Terms largest_backward() const {
    if (!can_count_places()) return {};
    const Term corner = corners();
    const Term gradient = op_["grad_output"].arranged(order_);
    const Term step = op_["indices"].arranged(order_) - corner;
    return {spread(
        [&](const std::vector<Index>& place) { return where(map(equal, step, offset_of(place)), gradient, 0); })};
  }

  [[nodiscard]] Terms average() const {
    if (!can_average()) return {};
    const View source = padded(op_["self"], margins_, order_).view;
    std::optional<Term> total;
    for_each_place(each_of(windows_, &Window::size), [&](const std::vector<Index>& place) {
      const Term value = op_.term(elements_at(source, windows_, place));
      total = total ? *total + value : value;
    });
    return {averaged(*total)};
  }

  [[nodiscard]] Terms average_backward() const {
    if (!can_average()) return {};
    Term share = averaged(op_["grad_output"].arranged(order_));
    return {spread([&](const std::vector<Index>&) { return share; })};
  }

 private:
  static constexpr Index largest_window = 27;

  [[nodiscard]] Index area() const { return c10::multiply_integers(each_of(windows_, &Window::size)); }
  [[nodiscard]] bool suits() const {
    return !windows_.empty() && (op_.builder.target.is_file || area() <= largest_window);
  }

  /// A place is counted in the pixels' own type, so that one truth value selects both.
  [[nodiscard]] bool can_count_places() const {
    if (!suits() || sizes_.product(2) > Index{1} << 23U) return false;
    for (std::size_t d = 0; d < windows_.size(); ++d) {
      if (windows_[d].dilation != 1 || (d > 0 && sizes_[2 + d] < windows_[d].size)) return false;
    }
    return true;
  }

  [[nodiscard]] bool has_one_divisor() const {
    const bool is_padded = std::ranges::any_of(windows_, [](const Window& each) { return each.padding > 0; });
    return !op_.flag("ceil_mode") && (op_.flag("count_include_pad") || !is_padded) && !op_.has("divisor_override");
  }
  [[nodiscard]] bool can_average() const { return suits() && (op_.builder.target.is_file || has_one_divisor()); }

  /// Divides by the number of pixels that count in each window.
  [[nodiscard]] Term averaged(Term sums) const {
    if (has_one_divisor()) return sums / area();
    if (op_.has("divisor_override")) return sums / op_.integer("divisor_override");
    for (std::size_t d = 0; d < windows_.size(); ++d) {
      const Window& window = windows_[d];
      const Index margin = op_.flag("count_include_pad") ? window.padding : 0;
      const Term first = (positions(d) * window.stride) - window.padding;
      sums = sums / (map(minimum, first + window.size, sizes_[2 + d] + margin) - map(maximum, first, -margin));
    }
    return sums;
  }

  /// 0, 1, ... for the windows along one dimension.
  [[nodiscard]] Term positions(std::size_t d) const {
    Sizes shape(windows_.size() - d, 1);
    shape[0] = windows_[d].count;
    return counting(op_.builder, shape[0], op_.result().type).reshaped(shape);
  }

  /// What each window's corner along one dimension adds to its place.
  [[nodiscard]] Term starts(std::size_t d) const {
    return ((positions(d) * windows_[d].stride) - windows_[d].padding) * sizes_.product(3 + d);
  }

  [[nodiscard]] Term corners() const {
    Term all = starts(0);
    for (std::size_t d = 1; d < windows_.size(); ++d) all = all + starts(d);
    return all;
  }

  [[nodiscard]] Size offset_of(const std::vector<Index>& place) const {
    Size offset = 0;
    for (std::size_t d = 0; d < place.size(); ++d) offset = (offset * sizes_[2 + d]) + place[d];
    return offset;
  }

  /// Gives each element of each window its share, and sums those where windows overlap.
  [[nodiscard]] Term spread(c10::function_ref<Term(const std::vector<Index>&)> share_at) const {
    Builder& builder = op_.builder;
    const bool overlap = std::ranges::any_of(windows_, [](const Window& each) { return each.size > each.stride; });
    View total =
        builder.filled(builder.fresh(with_margins(sizes_, margins_), op_.result().type, order_), op_.number(0).view);
    for_each_place(each_of(windows_, &Window::size), [&](const std::vector<Index>& place) {
      const View share = share_at(place).view;
      const View part = elements_at(total, windows_, place);
      overlap ? builder.add_to(total, part, share) : builder.write(total, part, share);
    });
    return op_.term(inside(total, sizes_, margins_));
  }

  Op op_;
  Sizes sizes_;
  DimOrder order_;
  Windows windows_;
  Margins margins_;
};

template <std::size_t dims, Terms (Pooling::*rule)() const>
Terms pool(Op op) {
  return (Pooling{op, dims, op.has("grad_output") ? op.view("grad_output") : op.result()}.*rule)();
}

/// Only where the result's sizes divide the image's.
inline Terms adaptive_average(Op op) {
  const bool is_backward = op.has("grad_output");
  const Sizes& large = op.view("self").sizes;
  const Sizes& small = is_backward ? op.view("grad_output").sizes : op.result().sizes;
  Sizes blocks{large.product(0, large.size() - 2)};
  for (std::size_t d = large.size() - 2; d < large.size(); ++d) {
    if (large[d] % small[d] != 0) return {};
    blocks.append({small[d], large[d] / small[d]});
  }
  if (!is_backward) return {mean(op["self"].reshaped(blocks), dim_bit(2) | dim_bit(4))};
  const Term share = op["grad_output"].reshaped({blocks[0], blocks[1], 1, blocks[3], 1}) / (blocks[2] * blocks[4]);
  return {share.expanded(blocks)};
}

inline Rows pooling() {
  return {
      {"max_pool2d_with_indices", pooling_sizes<2>, pool<2, &Pooling::largest>},
      {"max_pool2d_with_indices_backward", like_self, pool<2, &Pooling::largest_backward>},
      {"max_pool3d_with_indices", pooling_sizes<3>, pool<3, &Pooling::largest>},
      {"max_pool3d_with_indices_backward", like_self, pool<3, &Pooling::largest_backward>},
      {"avg_pool2d", pooling_sizes<2>, pool<2, &Pooling::average>},
      {"avg_pool2d_backward", like_self, pool<2, &Pooling::average_backward>},
      {"avg_pool3d", pooling_sizes<3>, pool<3, &Pooling::average>},
      {"avg_pool3d_backward", like_self, pool<3, &Pooling::average_backward>},
      {"max_pool1d", pooling_sizes<1>, pool<1, &Pooling::largest>, for_files},
      {"_adaptive_avg_pool2d", given_output_size, adaptive_average, for_files},
      {"_adaptive_avg_pool2d_backward", like_self, adaptive_average, for_files},
      {"adaptive_max_pool2d", given_output_size},
      {"adaptive_max_pool2d_backward", like_self},
  };
}

}  // namespace fulmen::detail::graph::ops
