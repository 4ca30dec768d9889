#pragma once

// Cuts a matrix product into blocks for the vector kernel, and runs what is fused with it on each finished tile.

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/graph/kernels/loop.hpp>
#include <fulmen/graph/kernels/tile.hpp>
#include <fulmen/tensor/threads.hpp>

namespace fulmen::detail::graph {

/// One operand of a product. The strides count floats.
struct Matrix {
  Place place;
  Index row = 0;
  Index step = 0;
  std::array<Index, 2> batch{};

  [[nodiscard]] Matrix transposed() const { return {place, step, row, batch}; }
};

/// `c = a * b` over up to two batch dimensions, where the rows of `c` are dense.
class Product {
 public:
  struct Shape {
    Index rows, columns, depth;
    std::array<Index, 2> batch;
  };

  Product(const Kernels& kernels, const Shape& shape, const Matrix& a, const Matrix& b, const Matrix& c)
      : kernels_{&kernels}, shape_{shape}, a_{a}, b_{b}, c_{c} {
    // The kernel loads vectors along the rows of b. It may be cheaper to compute the transpose, with the roles swapped.
    const bool may_run_along = a.step == 1 && b.row == 1;
    const auto least_cost = [&](Index rows, Index columns, Index b_step) {
      return may_run_along ? std::min(cost(rows, columns, b_step), cost_along(rows, columns))
                           : cost(rows, columns, b_step);
    };
    swapped_ = least_cost(shape.columns, shape.rows, a.row) + transposing(shape.rows, shape.columns) <
               least_cost(shape.rows, shape.columns, b.step);
    if (swapped_) {
      std::swap(shape_.rows, shape_.columns);
      a_ = b.transposed();
      b_ = a.transposed();
    }
    along_ = may_run_along && cost_along(shape_.rows, shape_.columns) < cost(shape_.rows, shape_.columns, b_.step);
    const Index most_columns = std::clamp<Index>(packed_floats / shape.depth, kernels.panel, swapped_ ? 256 : 1024);
    const Index stripes = divide_up(shape_.columns, most_columns / kernels.panel * kernels.panel);
    stripe_ = round_up(divide_up(shape_.columns, stripes), kernels.panel);
    const Index fitting = tile_floats / std::min(stripe_, shape_.columns);
    tile_rows_ = swapped_ || shape.depth > depth_block ? 48 : std::max<Index>(fitting / 24 * 24, 12);
  }

  /// Takes loops over the rows and columns of `c`. A bias, a rectifier and its slope are applied in the registers.
  void fuse(std::vector<Loop> tails) {
    tails_ = std::move(tails);
    constexpr Index item = sizeof(float);
    bias_ = absorb(Function::add, 0, item);
    bias_by_row_ = bias_.has_value() == swapped_;
    if (!bias_) bias_ = absorb(Function::add, item, 0);
    floor_ = absorb(Function::at_least, 0, 0);
    const auto has_one_threshold = [](const Loop& loop) {
      return loop.places.size() == 4 && loop.axes[0].strides[3] == 0 && loop.axes[1].strides[3] == 0;
    };
    if (swapped_ || tails_.empty() || !has_one_threshold(tails_[0])) return;
    threshold_ = tails_[0].places[3];
    gate_ = absorb(Function::keep_above, c_.row * item, item);
  }

  void run(Addresses addresses) const {
    const Index items = shape_.batch[0] * shape_.batch[1];
    const Index stripes = divide_up(shape_.columns, stripe_);
    const Index threads = threads_for(items * shape_.rows * shape_.columns * shape_.depth / 16);
    const Index tiles = divide_up(shape_.rows, tile_rows_);
    const Index bands = items * stripes >= 4 * threads ? 1 : std::min(threads, tiles);
    share_out(items * stripes * bands, threads, [&](Index first, Index end) {
      float* const scratch = scratch_of_this_thread(stripe_ * (shape_.depth + tile_rows_));
      if (stripes * bands == 1) {
        for (Index item = first; item < end; ++item) run_stripe(addresses, item, 0, 0, shape_.rows, scratch);
        return;
      }
      for (Index task = first; task < end; ++task) {
        const Index band = task / stripes % bands;
        run_stripe(addresses, task / stripes / bands, task % stripes * stripe_, tiles * band / bands * tile_rows_,
                   std::min(tiles * (band + 1) / bands * tile_rows_, shape_.rows), scratch);
      }
    });
  }

 private:
  static constexpr Index packed_floats = 64 * Index{1024};  // a stripe of b stays in the second cache,
  static constexpr Index tile_floats = 4096;                // and a tile of c in the first
  static constexpr Index depth_block = 1024;

  // Costs are in vector instructions.
  [[nodiscard]] Index transposing(Index rows, Index columns) const {
    return divide_up(rows, kernels_->lanes) * round_up(columns, kernels_->lanes) * 7;
  }
  [[nodiscard]] Index cost(Index rows, Index columns, Index b_step) const {
    const Index vectors = divide_up(columns, kernels_->lanes);
    const Index arithmetic = round_up(rows, vectors == 1 ? 4 : 1) * vectors * shape_.depth;
    return arithmetic + (vectors == 1 ? arithmetic / 8 : 0) + (b_step > 1 ? transposing(shape_.depth, columns) : 0);
  }

  [[nodiscard]] Index cost_along(Index rows, Index columns) const {
    const Index lanes = kernels_->lanes;
    return rows * ((2 * columns * divide_up(shape_.depth, lanes)) + (3 * round_up(columns, lanes)));
  }

  static float* scratch_of_this_thread(Index floats) {
    struct alignas(64) Line {
      std::array<float, 16> floats;
    };
    thread_local std::vector<Line> lines;
    if (std::ssize(lines) * 16 < floats) lines.resize(static_cast<std::size_t>(divide_up(floats, 16)));
    return reinterpret_cast<float*>(lines.data());
  }

  static Strided strided(float* data, Index row, Index step) {
    return {reinterpret_cast<std::byte*>(data), row * Index{sizeof(float)}, step * Index{sizeof(float)}};
  }

  /// Rows that straddle cache lines, or that all fall on the same few, repay a copy if they are read often.
  [[nodiscard]] bool needs_packing(Index width) const {
    const bool awkward = b_.row % kernels_->lanes != 0 || b_.row % 256 == 0;
    return b_.step != 1 || (width & (kernels_->lanes - 1)) != 0 || (shape_.rows >= 48 && awkward);
  }

  /// If the first tail applies this function to `c` in place, and its second operand has these strides, takes it away
  /// and returns that operand.
  std::optional<Place> absorb(Function function, Index row, Index step) {
    if (tails_.empty() || tails_[0].kernel != kernels_->map[static_cast<std::size_t>(function)]) return std::nullopt;
    const auto& places = tails_[0].places;
    const Axes& axes = tails_[0].axes;
    if (places[0] != c_.place || places[1] != c_.place || places[2].memory == c_.place.memory ||
        axes[0].strides[2] != row || axes[1].strides[2] != step) {
      return std::nullopt;
    }
    const Place operand = places[2];
    tails_.erase(tails_.begin());
    return operand;
  }

  [[nodiscard]] Finish finish_at(Addresses addresses, Index row, Index column) const {
    Finish finish{.bias_by_row = bias_by_row_};
    if (bias_) finish.bias = bias_->in<float>(addresses) + (bias_by_row_ ? row : column);
    if (floor_) finish.floor = floor_->in<float>(addresses);
    if (gate_) {
      finish.gate = gate_->in<float>(addresses) + (row * c_.row) + column;
      finish.threshold = threshold_.in<float>(addresses);
    }
    return finish;
  }

  void run_stripe(Addresses addresses, Index item, Index column, Index first_row, Index end_row, float* scratch) const {
    const auto start_of = [&](const Matrix& matrix) {
      return matrix.place.in<float>(addresses) + (item / shape_.batch[1] * matrix.batch[0]) +
             (item % shape_.batch[1] * matrix.batch[1]);
    };
    const float* const a = start_of(a_);
    float* const b = start_of(b_) + (column * b_.step);
    float* const c = start_of(c_);
    float* const turned = scratch + (stripe_ * shape_.depth);
    const Index columns = std::min(stripe_, shape_.columns - column);
    const Index panel = kernels_->panel;
    const auto multiply = along_ ? kernels_->multiply_along : kernels_->multiply;

    for (Index row = first_row; row < end_row; row += tile_rows_) {
      const Index rows = std::min(tile_rows_, end_row - row);
      for (Index at = 0; at < columns; at += panel) {
        const Index width = std::min(panel, columns - at);
        const bool packed = !along_ && needs_packing(width);
        float* const right = packed ? scratch + (at * shape_.depth) : b + (at * b_.step);
        const Index right_row = packed ? (width + kernels_->lanes - 1) & -kernels_->lanes : b_.row;
        if (packed && row == first_row) {
          kernels_->pack(
              {shape_.depth, width, {strided(right, right_row, 1), strided(b + (at * b_.step), b_.row, b_.step)}});
        }
        float* const out = swapped_ ? turned + at : c + (row * c_.row) + column + at;
        for (Index k = 0; k < shape_.depth; k += depth_block) {
          multiply({rows, width, std::min(depth_block, shape_.depth - k), a + (row * a_.row) + (k * a_.step), a_.row,
                    a_.step, right + (k * right_row), along_ ? b_.step : right_row, out, swapped_ ? stripe_ : c_.row,
                    k > 0, k + depth_block < shape_.depth ? Finish{} : finish_at(addresses, row, column + at)});
        }
      }
      if (swapped_) {
        kernels_->copy({columns, rows, {strided(c + (column * c_.row) + row, c_.row, 1), strided(turned, 1, stripe_)}});
      }
      for (const Loop& tail : tails_) {
        swapped_ ? tail.run(addresses, column, columns, row, rows) : tail.run(addresses, row, rows, column, columns);
      }
    }
  }

  const Kernels* kernels_;
  Shape shape_;
  Matrix a_, b_, c_;
  std::vector<Loop> tails_;
  std::optional<Place> bias_, floor_, gate_;
  Place threshold_;
  bool bias_by_row_ = false;
  bool swapped_ = false;
  bool along_ = false;
  Index stripe_ = 0;  // the columns of b that are packed at a time
  Index tile_rows_ = 0;
};

}  // namespace fulmen::detail::graph
