#pragma once

// A convolution is a product of its windows with its filters, and so is each of its gradients. The kernel reads the
// windows where they lie, and the results have their channels last.

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <vector>

#include <fulmen/graph/ops/winograd.hpp>

namespace fulmen::detail::graph::ops {

/// For one group of channels, or for a depthwise convolution, in which each channel is a group.
class Convolution {
 public:
  Convolution(Windows windows, bool is_depthwise) : windows_{std::move(windows)}, is_depthwise_{is_depthwise} {}

  [[nodiscard]] Term forward(const Term& images, const Term& filters) const {
    if (!is_depthwise_ && Winograd::suits(images, filters.size(0), windows_))
      return Winograd{images, windows_}.convolved(filters, /*is_mirrored=*/false);
    return weighed(windows_in(readable(images, margins_of(images.view.sizes, windows_)), windows_), filters);
  }

  /// Convolves the gradient with mirrored filters. With a stride, the pixels fall into *phases* by their remainder, and
  /// each phase meets only a part of the filters.
  [[nodiscard]] Term gradient_of_images(const Term& gradient, const Term& given, const Sizes& sizes) const {
    const Term filters = is_depthwise_ ? given : given.as(given.view.transposed(0, 1));
    Windows reversed = windows_;
    Margins margins;
    for (std::size_t d = 0; d < dims(); ++d) {
      const Index spare = windows_[d].reach() - windows_[d].padding;
      const Index stride = windows_[d].stride;
      reversed[d].padding = spare;
      reversed[d].count = sizes[2 + d];
      const Index before = std::max<Index>(spare / stride, 0);
      const Index after = std::max<Index>((spare + std::max(stride, windows_[d].dilation) - 1) / stride, 0);
      margins.push_back(
          {before, gradient.view.sizes[2 + d] + (before + (stride == 1 && !is_enlarged ? before : after))});
    }
    if (!is_depthwise_ && Winograd::suits(gradient, filters.size(0), reversed))
      return Winograd{gradient, reversed}.convolved(filters, /*is_mirrored=*/true);

    Builder& builder = *gradient.builder;
    const View source = readable(gradient, margins);
    const std::vector<Index> strides = each_of(windows_, &Window::stride);
    if (c10::multiply_integers(strides) == 1)
      return *phase(source, margins, filters, sizes, std::vector<Index>(dims()));
    View whole = builder.fresh(sizes, source.type, channels_last_order(sizes.size()));
    for_each_place(strides, [&](const std::vector<Index>& first) {
      View part = whole;
      for (std::size_t d = 0; d < dims(); ++d)
        part = part.narrowed(2 + d, first[d], count_from(first[d], sizes, d), strides[d]);
      if (part.is_empty()) return;
      builder.write(whole, part, phase(source, margins, filters, sizes, first).value_or(gradient.number(0)).view);
    });
    return gradient.as(whole);
  }

  [[nodiscard]] Term gradient_of_filters(const Term& images, const Term& gradient) const {
    if (!is_depthwise_ && Winograd::suits(images, gradient.size(1), windows_))
      return Winograd{images, windows_}.gradient_of_filters(gradient);
    const View source = readable(images, margins_of(images.view.sizes, windows_));
    // Neighbouring rows of the product are to be neighbours in memory.
    const bool is_channel_last = is_depthwise_ || source.is_channels_last();
    DimOrder order = span_of(2 + dims(), dims());
    if (!is_depthwise_) order.insert(is_channel_last ? order.end() : order.begin(), 1);
    const std::size_t row_dims = order.size();
    order.push_back(0);
    order.append(span_of(2, dims()));
    if (is_depthwise_) order.push_back(1);
    const View windows = windows_in(source, windows_).permuted(order);
    const Term pixels = gradient.channels_last().permuted(channels_last_order(2 + dims()));
    const View sums = images.builder->window_product(
        primitive(), windows, row_dims,
        pixels.reshaped({pixels.view.sizes.product(0, 1 + dims()), gradient.size(1)}).view);

    Sizes sizes{gradient.size(1), is_depthwise_ ? 1 : images.size(1)};
    for (const Window& window : windows_) sizes.push_back(window.size);
    DimOrder made = span_of(2, dims());
    made.insert(is_channel_last ? made.end() : made.begin(), 1);
    made.push_back(0);
    return images.as(sums.restrided(sizes, dense_strides(sizes, made)));
  }

  bool is_enlarged = false;  ///< The images reach beyond the last window by more than a stride.

 private:
  [[nodiscard]] std::size_t dims() const { return windows_.size(); }
  [[nodiscard]] Primitive primitive() const { return is_depthwise_ ? window_channels : window_matmul; }

  static DimOrder span_of(std::size_t first, std::size_t count) {
    DimOrder order(count);
    std::iota(order.begin(), order.end(), first);
    return order;
  }

  /// A few channels are read just as well from planes of their own.
  [[nodiscard]] View readable(const Term& images, const Margins& margins) const {
    const View& x = images.view;
    const bool wants_channels_last = is_depthwise_ || x.sizes[1] >= 8 || x.is_channels_last();
    if (are_margins_empty(x.sizes, margins) && (!wants_channels_last || x.strides[1] == 1) && !x.is_broadcast())
      return x;
    return padded(images, margins, wants_channels_last ? channels_last_order(x.dim()) : row_major_order(x.dim())).view;
  }

  [[nodiscard]] Term weighed(const View& windows, const Term& filters) const {
    DimOrder order{0};
    order.append(span_of(2, dims()));
    if (!is_depthwise_) order.push_back(1);
    order.append(span_of(2 + dims(), dims()));
    if (is_depthwise_) order.push_back(1);
    DimOrder filter_last = span_of(1, 1 + dims());
    filter_last.push_back(0);
    const Term matrix = filters.permuted(filter_last).reshaped({filters.view.sizes.product(1), filters.size(0)});
    const View sums = filters.builder->window_product(primitive(), windows.permuted(order), 1 + dims(), matrix.view);
    Sizes sizes = windows.sizes;
    sizes.resize(2 + dims());
    sizes[1] = filters.size(0);
    return filters.as(sums.restrided(sizes, dense_strides(sizes, channels_last_order(sizes.size()))));
  }

  [[nodiscard]] Size count_from(Index first, const Sizes& sizes, std::size_t d) const {
    return (sizes[2 + d] + (windows_[d].stride - 1 - first)) / windows_[d].stride;
  }

  /// The gradient of every stride-th pixel from `first` on, unless no window has those.
  [[nodiscard]] std::optional<Term> phase(View gradient, const Margins& margins, Term filters, const Sizes& sizes,
                                          const std::vector<Index>& first) const {
    Windows own;
    for (std::size_t d = 0; d < dims(); ++d) {
      const Window& w = windows_[d];
      const auto distance = [&](Index tap) { return first[d] + w.padding - (tap * w.dilation); };
      Index tap = 0;
      while (tap < w.size && distance(tap) % w.stride != 0) ++tap;
      if (tap == w.size) return std::nullopt;
      const Index shared = std::gcd(w.stride, w.dilation);
      const Index taps = divide_up(w.size - tap, w.stride / shared);
      filters.view = filters.view.narrowed(2 + d, tap, taps, w.stride / shared);
      gradient = gradient.narrowed(2 + d, margins[d].before + (distance(tap) / w.stride), 1);
      own.push_back({taps, 1, 0, -w.dilation / shared, count_from(first[d], sizes, d)});
    }
    return weighed(windows_in(gradient, own), filters);
  }

  Windows windows_;
  bool is_depthwise_;
};

/// A transposed convolution is the gradient of the images in a plain one, so the two have each other's parts.
class ConvolutionCall {
 public:
  /// `out` is the result of the forward pass.
  ConvolutionCall(Op op, const View& out)
      : op_{op},
        is_transposed_{op.flag("transposed")},
        groups_{op.size("groups").pinned()},
        large_{is_transposed_ ? out.sizes : op.view("input").sizes},
        small_{is_transposed_ ? op.view("input").sizes : out.sizes},
        is_depthwise_{groups_ > 1 && large_[1] == groups_ && small_[1] == groups_},
        own_{windows(), is_depthwise_} {
    for (const Index extra : op.each("output_padding", large_.size() - 2)) own_.is_enlarged |= extra > 0;
  }

  [[nodiscard]] Terms forward() const {
    if (!suits()) return {};
    const Term out = is_transposed_ ? enlarged(op_["input"]) : convolved(op_["input"]);
    Sizes by_channel(large_.size() - 1, 1);
    by_channel[0] = out.size(1);
    return {op_.has("bias") ? out + op_["bias"].reshaped(by_channel) : out};
  }

  [[nodiscard]] Terms backward() const {
    if (!suits()) return {};
    const Term gradient = op_["grad_output"].channels_last();
    const auto of_filters = [&] {
      const Term large = is_transposed_ ? gradient : op_["input"];
      const Term small = is_transposed_ ? op_["input"] : gradient;
      return by_groups(op_.view("weight").sizes, 0, [&](Index group) {
        return own_.gradient_of_filters(part_of(large, 1, group), part_of(small, 1, group));
      });
    };
    // The images' gradient comes last, so that what reads it can be fused with it.
    const c10::List<bool> mask = op_.option("output_mask").toBoolList();
    Terms terms;
    if (mask[1]) terms.push_back(of_filters());
    if (mask[2]) terms.push_back(gradient.sum(~dim_bit(1)));
    if (mask[0]) terms.insert(terms.begin(), is_transposed_ ? convolved(gradient) : enlarged(gradient));
    return terms;
  }

 private:
  static constexpr Index most_parts = 64;  // each group and each phase has nodes of its own

  [[nodiscard]] Windows windows() const {
    Windows all;
    for (std::size_t d = 2; d < large_.size(); ++d) {
      const auto along = [&](NamedArguments::Name name) { return op_.each(name, large_.size() - 2)[d - 2]; };
      all.push_back(
          {op_.view("weight").sizes[d].pinned(), along("stride"), along("padding"), along("dilation"), small_[d]});
    }
    return all;
  }

  [[nodiscard]] bool suits() const {
    if (op_.builder.target.is_file) return true;
    return (is_depthwise_ ? 1 : groups_) * c10::multiply_integers(op_.each("stride", large_.size() - 2)) <=
               4 * most_parts &&
           (is_depthwise_ || groups_ <= most_parts);
  }

  [[nodiscard]] Term part_of(const Term& x, std::size_t d, Index group) const {
    if (is_depthwise_) return x;
    const Size each = x.view.sizes[d] / groups_;
    return x.as(x.view.narrowed(d, each * group, each));
  }

  /// Joins the groups' results along `d`.
  [[nodiscard]] Term by_groups(const Sizes& sizes, std::size_t d, c10::function_ref<Term(Index)> of_group) const {
    Term first = of_group(0);
    if (groups_ == 1 || is_depthwise_) return first;
    View whole = op_.builder.fresh(sizes, first.view.type,
                                   d == 1 ? channels_last_order(sizes.size()) : row_major_order(sizes.size()));
    for (Index group = 0; group < groups_; ++group)
      op_.builder.write(whole, part_of(op_.term(whole), d, group).view, (group == 0 ? first : of_group(group)).view);
    return op_.term(whole);
  }

  [[nodiscard]] Term convolved(const Term& x) const {
    return by_groups(small_, 1,
                     [&](Index group) { return own_.forward(part_of(x, 1, group), part_of(op_["weight"], 0, group)); });
  }

  [[nodiscard]] Term enlarged(const Term& x) const {
    Sizes sizes = large_;
    if (!is_depthwise_) sizes[1] = sizes[1] / groups_;
    return by_groups(large_, 1, [&](Index group) {
      return own_.gradient_of_images(part_of(x, 1, group), part_of(op_["weight"], 0, group), sizes);
    });
  }

  Op op_;
  bool is_transposed_;
  Index groups_;
  Sizes large_, small_;  // the images and the result of the plain convolution
  bool is_depthwise_;
  Convolution own_;
};

inline Layouts convolution_sizes(Args args) {
  const Sizes& weight = args.view("weight").sizes;
  const bool is_transposed = args.flag("transposed");
  Sizes sizes = args.view("input").sizes;
  sizes[1] = is_transposed ? weight[1] * args.size("groups") : weight[0];
  for (std::size_t d = 2; d < sizes.size(); ++d) {
    const auto along = [&](NamedArguments::Name name) { return args.each(name, sizes.size() - 2)[d - 2]; };
    const Size margin = ((weight[d] - 1) * along("dilation")) + 1 - (2 * along("padding"));
    sizes[d] = is_transposed ? ((sizes[d] - 1) * along("stride")) + margin + along("output_padding")
                             : ((sizes[d] - margin) / along("stride")) + 1;
  }
  return shapes({sizes});
}

inline Layouts convolution_backward_sizes(Args args) {
  return shapes({args.view("input").sizes, args.view("weight").sizes, {args.view("grad_output").sizes[1]}});
}

inline Terms convolution_backward(Op op) { return ConvolutionCall{op, op.view("grad_output")}.backward(); }

inline Rows convolutions() {
  Rows rows{
      {"convolution", convolution_sizes, [](Op op) { return ConvolutionCall{op, op.result()}.forward(); },
       consults_switches},
      {"convolution_backward", convolution_backward_sizes, convolution_backward},
  };
  add_rows(rows, {"conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}, nullptr,
           consults_switches);
  return rows;
}

}  // namespace fulmen::detail::graph::ops
