#pragma once

// Cuts a matrix product into panels for the vector kernel, and runs its epilogue on each finished tile.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <span>
#include <utility>

#include <fulmen/graph/backends/cpu/loop.hpp>
#include <fulmen/graph/backends/cpu/threads.hpp>

namespace fulmen::detail::graph::cpu {

/// One operand of a product. The strides count elements.
struct Matrix {
  Place place;
  Index row = 0;
  Index step = 0;
  std::array<Index, 2> batch{};

  [[nodiscard]] Matrix transposed() const { return {place, step, row, batch}; }
};

/// `c = a * b` over up to two batch dimensions, where the rows of `c` are dense.
struct ProductOperands {
  Index rows = 0, columns = 0, depth = 0;
  std::array<Index, 2> batch{1, 1};
  Matrix a, b, c;
  Primitive primitive = Primitive::matmul;
  const Index* a_rows = nullptr;  ///< For windows, as in `Panel`.
  const Index* a_steps = nullptr;
};

class Product {
 public:
  /// The loops of the `epilogue` go over the rows and columns of `c`.
  Product(const ElementKernels& kernels, const ProductOperands& given, std::span<const Loop> epilogue = {})
      : kernels_{&kernels}, own_{given}, epilogue_{epilogue} {
    if (given.primitive == Primitive::matmul) choose_direction(given);
    multiply_ = runs_along_ ? kernels.multiply_along : kernels.products[static_cast<std::size_t>(given.primitive)];
    cut_up();
    take_into_registers();
  }

  void run(Addresses addresses) const {
    const Index items = own_.batch[0] * own_.batch[1];
    const Index threads = threads_for(items * own_.rows * own_.columns * own_.depth / 16);
    const Index tiles = threads == 1 ? 1 : divide_up(own_.rows, tile_rows_);
    const Index bands = items * stripes_ >= 4 * threads ? 1 : std::min(threads, tiles);
    in_parallel(items * stripes_ * bands, threads, [&](Index first, Index end) {
      std::byte* const scratch = scratch_of_this_thread(bytes((stripe_ * span_) + (tile_rows_ * (stripe_ + block_))));
      if (stripes_ * bands == 1) {
        for (Index item = first; item < end; ++item) run_stripe(addresses, item, 0, 0, own_.rows, scratch);
        return;
      }
      for (Index task = first; task < end; ++task) {
        const Index band = task / stripes_ % bands;
        const Index end_row = band + 1 == bands ? own_.rows : tiles * (band + 1) / bands * tile_rows_;
        run_stripe(addresses, task / stripes_ / bands, task % stripes_ * stripe_, tiles * band / bands * tile_rows_,
                   end_row, scratch);
      }
    });
  }

 private:
  static constexpr Index packed_bytes = 256 * Index{1024};  // a stripe of b stays in the second cache,
  static constexpr Index tile_bytes = 16 * Index{1024};     // and a tile of c in the first

  [[nodiscard]] Index bytes(Index elements) const { return elements * kernels_->bytes; }
  [[nodiscard]] Index vectors(Index elements) const {
    return (elements + kernels_->lanes - 1) >> std::countr_zero(static_cast<std::size_t>(kernels_->lanes));
  }
  [[nodiscard]] Index padded(Index elements) const { return (elements + kernels_->lanes - 1) & -kernels_->lanes; }

  // Costs are in vector instructions.
  [[nodiscard]] Index transposing(Index rows, Index columns) const { return vectors(rows) * padded(columns) * 7; }
  [[nodiscard]] Index cost(Index rows, Index columns, Index b_step) const {
    const bool is_narrow = vectors(columns) == 1;
    const Index arithmetic = (is_narrow ? round_up(rows, 4) : rows) * vectors(columns) * own_.depth;
    return arithmetic + (is_narrow ? arithmetic / 8 : 0) + (b_step > 1 ? transposing(own_.depth, columns) : 0);
  }
  [[nodiscard]] Index cost_along(Index rows, Index columns) const {
    return rows * ((2 * columns * vectors(own_.depth)) + (3 * padded(columns)));
  }

  void choose_direction(const ProductOperands& given) {
    // The kernel loads vectors along the rows of b. It may be cheaper to compute the transpose, with the roles swapped.
    const bool may_run_along = given.a.step == 1 && given.b.row == 1;
    const auto least_cost = [&](Index rows, Index columns, Index b_step) {
      return may_run_along ? std::min(cost(rows, columns, b_step), cost_along(rows, columns))
                           : cost(rows, columns, b_step);
    };
    is_swapped_ = least_cost(given.columns, given.rows, given.a.row) + transposing(given.rows, given.columns) <
                  least_cost(given.rows, given.columns, given.b.step);
    if (is_swapped_) {
      std::swap(own_.rows, own_.columns);
      own_.a = given.b.transposed();
      own_.b = given.a.transposed();
    }
    runs_along_ = may_run_along && cost_along(own_.rows, own_.columns) < cost(own_.rows, own_.columns, own_.b.step);
  }

  /// The blocks of the depth do not depend on the threads, and so neither do the sums' bits.
  void cut_up() {
    // Where the depth runs across the rows of `a`, as for the gradient of weights, each step needs a new cache line.
    const bool runs_across = own_.a.row == 1 || (own_.a_rows != nullptr && own_.rows < own_.depth);
    const Index packed_block = runs_across ? 128 : 320;
    block_ = divide_up(own_.depth, divide_up(own_.depth, runs_along_ ? 1024 : packed_block));
    span_ = is_swapped_ || runs_along_ ? own_.depth : block_;
    const Index panel = kernels_->panel;
    const Index most_columns = std::clamp<Index>(packed_bytes / bytes(span_), panel, is_swapped_ ? 256 : 1024);
    stripes_ = divide_up(own_.columns, most_columns / panel * panel);
    stripe_ = round_up(divide_up(own_.columns, stripes_), panel);
    stripes_ = divide_up(own_.columns, stripe_);
    const Index fitting = tile_bytes / bytes(std::min(stripe_, own_.columns));
    tile_rows_ = is_swapped_ ? 48 : std::max<Index>(fitting / 24 * 24, 48);
    // The cache lines of a transposed `a` may all fall on the same few sets, so it is copied.
    packs_a_ = own_.a.row == 1 && bytes(own_.a.step) >= 1024 && own_.depth >= 64 && stripe_ >= 4 * panel;
    if (packs_a_) tile_rows_ = 48;
  }

  [[nodiscard]] Strided strided(std::byte* data, Index row, Index step) const {
    return {data, bytes(row), bytes(step)};
  }

  /// Rows that straddle cache lines, or that all fall on the same few, repay a copy if they are read often.
  [[nodiscard]] bool needs_packing(Index width) const {
    const bool is_awkward = padded(own_.b.row) != own_.b.row || bytes(own_.b.row) % 512 == 0;
    return own_.b.step != 1 || padded(width) != width || (own_.rows >= 48 && is_awkward);
  }

  /// If the epilogue begins with this primitive on `c` in place, and each further operand has these strides, takes
  /// that loop away and returns it.
  const Loop* take_first(Primitive primitive, std::initializer_list<std::array<Index, 2>> strides) {
    if (epilogue_.empty()) return nullptr;
    const Loop& loop = epilogue_.front();
    if (loop.primitive != primitive || loop.places[0] != own_.c.place || loop.places[1] != own_.c.place) return nullptr;
    for (std::size_t i = 2; const auto& [row, step] : strides) {
      if (loop.places[i].region == own_.c.place.region || loop.axes[0].strides[i] != bytes(row) ||
          loop.axes[1].strides[i] != bytes(step))
        return nullptr;
      ++i;
    }
    epilogue_ = epilogue_.subspan(1);
    return &loop;
  }

  /// The kernel itself applies a bias, a ReLU and ReLU's backward, before it stores its sums.
  void take_into_registers() {
    bias_ = take_first(Primitive::add, {{0, 1}});
    bias_by_row_ = (bias_ != nullptr) == is_swapped_;
    if (bias_ == nullptr) bias_ = take_first(Primitive::add, {{1, 0}});
    has_relu_ = take_first(Primitive::relu, {}) != nullptr;
    if (!is_swapped_) gate_ = take_first(Primitive::threshold_backward, {{own_.c.row, 1}, {0, 0}});
  }

  [[nodiscard]] Epilogue epilogue_at(Addresses addresses, Index row, Index column) const {
    Epilogue epilogue{.bias_by_row = bias_by_row_, .relu = has_relu_};
    if (bias_ != nullptr) epilogue.bias = bias_->places[2].in(addresses) + bytes(bias_by_row_ ? row : column);
    if (gate_ != nullptr) {
      epilogue.gate = gate_->places[2].in(addresses) + bytes((row * own_.c.row) + column);
      epilogue.threshold = gate_->places[3].in(addresses);
    }
    return epilogue;
  }

  /// A stripe of the result's columns, for one item of the batch.
  struct Stripe {
    const std::byte* a;
    std::byte *b, *c;
    Index column, columns;
    std::byte *packed_b, *packed_a, *transposed;
  };

  void run_stripe(Addresses addresses, Index item, Index column, Index first_row, Index end_row,
                  std::byte* scratch) const {
    const Index outer = item == 0 ? 0 : item / own_.batch[1];
    const auto start_of = [&](const Matrix& matrix) {
      return matrix.place.in(addresses) +
             bytes((outer * matrix.batch[0]) + ((item - (outer * own_.batch[1])) * matrix.batch[1]));
    };
    const Stripe stripe{start_of(own_.a) + bytes(own_.primitive == Primitive::window_channels ? column : 0),
                        start_of(own_.b) + bytes(column * own_.b.step),
                        start_of(own_.c),
                        column,
                        std::min(stripe_, own_.columns - column),
                        scratch,
                        scratch + bytes(stripe_ * (span_ + tile_rows_)),
                        scratch + bytes(stripe_ * span_)};
    for (Index from = 0; from < own_.depth; from += span_) {
      const Index to = std::min(from + span_, own_.depth);
      for (Index row = first_row, rows = 0; row < end_row; row += rows) {
        rows = std::min(tile_rows_, end_row - row);
        if (end_row - row - rows == 2 && rows == tile_rows_) rows -= 6;  // the kernel is slow on two rows alone
        for (Index k = from; k < to; k += block_)
          multiply_tile(addresses, stripe, row, rows, k, k - from, row == first_row);
        if (to == own_.depth) finish_tile(addresses, stripe, row, rows);
      }
    }
  }

  /// Copies panels of `b` into whole vectors. Dense rows go a few at a time, so that they are read in order.
  void pack(const Stripe& stripe, Index k, Index packed_k, Index depth) const {
    const Matrix& right = own_.b;
    const Index most = right.step == 1 && stripe.columns > kernels_->panel ? 8 : depth;
    for (Index done = 0; done < depth; done += most) {
      for (Index at = 0; at < stripe.columns; at += kernels_->panel) {
        const Index width = std::min(kernels_->panel, stripe.columns - at);
        if (!needs_packing(width)) continue;
        std::byte* const to = stripe.packed_b + bytes((at * span_) + ((packed_k + done) * padded(width)));
        std::byte* const from = stripe.b + bytes((at * right.step) + ((k + done) * right.row));
        kernels_->pack({std::min(most, depth - done),
                        width,
                        {strided(to, padded(width), 1), strided(from, right.row, right.step)}});
      }
    }
  }

  /// Adds the block of the depth that begins at `k`, and at `packed_k` in the copy of b.
  void multiply_tile(Addresses addresses, const Stripe& stripe, Index row, Index rows, Index k, Index packed_k,
                     bool is_first) const {
    const Matrix& right = own_.b;
    const Index depth = std::min(block_, own_.depth - k);
    Panel panel{.rows = rows,
                .depth = depth,
                .a = stripe.a + bytes((row * own_.a.row) + (k * own_.a.step)),
                .a_row = own_.a.row,
                .a_step = own_.a.step,
                .c_row = is_swapped_ ? stripe_ : own_.c.row,
                .accumulate = k > 0};
    if (own_.a_rows != nullptr) panel.a_rows = own_.a_rows + row, panel.a_steps = own_.a_steps + k;
    if (packs_a_) {
      kernels_->copy(
          {depth,
           rows,
           {strided(stripe.packed_a, tile_rows_, 1), strided(const_cast<std::byte*>(panel.a), panel.a_step, 1)}});
      panel.a = stripe.packed_a;
      panel.a_step = tile_rows_;
    }
    if (is_first && !runs_along_) pack(stripe, k, packed_k, depth);
    for (Index at = 0; at < stripe.columns; at += kernels_->panel) {
      panel.columns = std::min(kernels_->panel, stripe.columns - at);
      const bool is_packed = !runs_along_ && needs_packing(panel.columns);
      const Index given_row = runs_along_ ? right.step : right.row;
      panel.b_row = is_packed ? padded(panel.columns) : given_row;
      panel.b = is_packed ? stripe.packed_b + bytes((at * span_) + (packed_k * panel.b_row))
                          : stripe.b + bytes((at * right.step) + (k * right.row));
      panel.c = is_swapped_ ? stripe.transposed + bytes(at) : stripe.c + bytes((row * own_.c.row) + stripe.column + at);
      if (k + depth == own_.depth) panel.epilogue = epilogue_at(addresses, row, stripe.column + at);
      multiply_(panel);
      if (own_.primitive == Primitive::window_channels) panel.a += bytes(panel.columns);
    }
  }

  void finish_tile(Addresses addresses, const Stripe& stripe, Index row, Index rows) const {
    const Index column = stripe.column;
    const Index columns = stripe.columns;
    if (is_swapped_) {
      const Strided place = strided(stripe.c + bytes((column * own_.c.row) + row), own_.c.row, 1);
      kernels_->copy({columns, rows, {place, strided(stripe.transposed, 1, stripe_)}});
    }
    for (const Loop& loop : epilogue_)
      is_swapped_ ? loop.run(addresses, column, columns, row, rows) : loop.run(addresses, row, rows, column, columns);
  }

  const ElementKernels* kernels_;
  PanelKernel multiply_ = nullptr;
  ProductOperands own_;  // as it is computed
  std::span<const Loop> epilogue_;
  const Loop* bias_ = nullptr;
  const Loop* gate_ = nullptr;  // ReLU's backward
  bool has_relu_ = false;
  bool bias_by_row_ = false;
  bool is_swapped_ = false;  // it computes the transpose of `c`
  bool runs_along_ = false;  // vectors run along the depth, as dot products
  bool packs_a_ = false;
  Index block_ = 0;   // of the depth, which the kernel sums by itself
  Index span_ = 0;    // the rows of b that are packed at a time,
  Index stripe_ = 0;  // and the columns
  Index stripes_ = 0;
  Index tile_rows_ = 0;
};

}  // namespace fulmen::detail::graph::cpu
