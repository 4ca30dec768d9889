#pragma once

// Products of matrices and of windows, as one kind of loop. Its operands are the result and the two factors.

#include <cstddef>
#include <string>
#include <vector>

#include <fulmen/graph/backends/c/reductions.hpp>

namespace fulmen::detail::graph::c {

/// The columns of a tile that has one row.
inline constexpr Index widest_tile = 8 * lanes;

class Product {
 public:
  explicit Product(const Node& node) : out_{node.writes[0]}, a_{node.reads[0]}, b_{node.reads[1]} {
    const auto stride = [](const View& view, std::size_t d) { return view.strides[d].value(); };
    const std::size_t last = out_.dim() - 1;
    const bool by_channel = node.primitive == Primitive::window_channels;
    columns_ = {out_.sizes[last].value(), {stride(out_, last), by_channel ? 1 : 0, stride(b_, last)}};
    if (node.primitive == Primitive::matmul) {
      for (std::size_t d = 0; d < last; ++d)
        rows_.push_back({out_.sizes[d].value(), {stride(out_, d), stride(a_, d), d + 1 < last ? stride(b_, d) : 0}});
      depth_ = {{a_.sizes[last].value(), {0, stride(a_, last), stride(b_, last - 1)}}};
    } else {
      const std::size_t end = a_.dim() - (by_channel ? 1 : 0);
      for (std::size_t d = 0; d < end; ++d) {
        const bool is_row = d < node.row_dims;
        const Index step = a_.sizes.product(d + 1, is_row ? node.row_dims : end).value();
        (is_row ? rows_ : depth_)
            .push_back({a_.sizes[d].value(),
                        {is_row ? step * stride(out_, 0) : 0, stride(a_, d), is_row ? 0 : step * stride(b_, 0)}});
      }
    }
    rows_ = simplified(rows_, 0);
    depth_ = simplified(depth_, 2);
  }

  /// Whether the second factor had better be copied, so that its rows are dense. For a constant that costs nothing.
  [[nodiscard]] bool wants_dense_rows(bool is_constant) const {
    if (columns_.size < 4 || columns_.strides[2] == 1) return false;
    Index rows = 1;
    for (const Axis& axis : rows_) rows *= axis.strides[2] == 0 ? axis.size : 1;
    return is_constant || rows >= 4 || !runs_along_depth();
  }

  void write(Kernel& kernel) const {
    if (runs_along_depth() && (columns_.size < 4 || columns_.strides[2] != 1)) {
      Axes kept = rows_;
      if (columns_.size > 1) kept.push_back(columns_);
      const auto term = [&](const Offsets& place) { return fmt::format("({})", product_at(kernel, place)); };
      nest(kernel.code, kept, Offsets(3),
           [&](const Offsets& place) { Fold{kernel, out_, Primitive::add, {}, depth_, term}.write(place); });
      return;
    }
    Axes outer = rows_;
    const Axis rows = take_last(outer);
    const Index height = rows.size < 4 || rows.strides[2] != 0 ? 1 : 4;
    nest(kernel.code, outer, Offsets(3), [&](const Offsets& start) {
      blocks(kernel.code, columns_, start, widest_tile / height, [&](const Offsets& panel, Index width) {
        blocks(kernel.code, rows, panel, height,
               [&](const Offsets& corner, Index count) { write_tile(kernel, rows, corner, count, width); });
      });
    });
  }

 private:
  /// Up to `lanes` neighbouring sums, which stay in a register.
  struct Strip {
    std::string name;
    Index row, column, width;
  };

  [[nodiscard]] bool runs_along_depth() const {
    return !depth_.empty() && depth_.back().strides[1] == 1 && depth_.back().strides[2] == 1;
  }

  [[nodiscard]] std::string product_at(Kernel& kernel, const Offsets& place) const {
    const std::string first = kernel.at(a_, place[1]);
    return fmt::format("{} * {}", first, kernel.at(b_, place[2]));
  }

  void write_tile(Kernel& kernel, const Axis& rows, const Offsets& corner, Index height, Index width) const {
    Code& code = kernel.code;
    std::vector<Strip> strips;
    std::vector<std::string> declarations;
    for (Index row = 0; row < height; ++row) {
      for (Index column = 0; column < width; column += lanes) {
        const Strip& strip =
            strips.emplace_back(Strip{fmt::format("s{}", strips.size()), row, column, std::min(lanes, width - column)});
        declarations.push_back(fmt::format("{}[{}] = {{0}}", strip.name, strip.width));
      }
    }
    code.line("{} {};", type_of(out_.type).computed, fmt::join(declarations, ", "));
    const auto each_sum = [&](const Offsets& start, c10::function_ref<void(const Offsets&, const std::string&)> body) {
      for (const Index count : {lanes, width % lanes}) {
        if (count == 0 || count > width) continue;
        each_lane(code, columns_, start, count, [&](const Offsets& place, const std::string& lane) {
          for (const Strip& strip : strips) {
            if (strip.width != count) continue;
            body(place.moved(rows, {.constant = strip.row}).moved(columns_, {.constant = strip.column}),
                 fmt::format("{}[{}]", strip.name, lane));
          }
        });
      }
    };
    nest(code, depth_, corner, [&](const Offsets& start) {
      each_sum(start, [&](const Offsets& place, const std::string& sum) {
        code.line("{} += {};", sum, product_at(kernel, place));
      });
    });
    each_sum(corner, [&](const Offsets& place, const std::string& sum) { kernel.store(out_, place[0], sum); });
  }

  View out_, a_, b_;
  Axes rows_, depth_;
  Axis columns_;
};

}  // namespace fulmen::detail::graph::c
