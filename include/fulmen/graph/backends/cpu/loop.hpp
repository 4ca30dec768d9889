#pragma once

#include <array>
#include <cstddef>
#include <span>

#include <c10/util/SmallVector.h>

#include <fulmen/graph/backends/cpu/kernels/kernels.hpp>

namespace fulmen::detail::graph {

/// Where each region of a program's memory lies in this step.
using Addresses = std::span<std::byte* const>;

/// An address within a region, which stays valid when the region moves.
struct Place {
  std::size_t region = 0;
  Index offset = 0;  ///< In bytes.

  friend bool operator==(const Place&, const Place&) = default;

  [[nodiscard]] std::byte* in(Addresses addresses) const { return addresses[region] + offset; }
};

namespace cpu {

/// `Number` is `Size` while a program is planned, and `Index` when it runs.
template <class Number>
struct AxisOf {
  Number size = 1;
  std::array<Number, most_operands> strides{};  ///< In bytes. The result's is 0 along an axis that is reduced.
};

/// A nest of loops around a tile kernel.
struct Loop {
  using Axis = AxisOf<Index>;

  Primitive primitive = Primitive::copy;
  TileKernel kernel = nullptr;
  c10::SmallVector<Axis, 2> axes{};                 ///< From the outermost in. There is at least one.
  c10::SmallVector<Place, most_operands> places{};  ///< The result, then the operands.
  Update* update = nullptr;
  TileKernel sum_blocks = nullptr;  ///< If it sums columns. `kernel` then adds up the blocks' sums.
  /// For each place, whether only the present chunk of rows needs what lies there.
  std::array<bool, most_operands> is_temporary{};

  [[nodiscard]] Index elements() const {
    Index product = 1;
    for (const Axis& axis : axes) product *= axis.size;
    return product;
  }

  /// The operands at a turn of the outermost loop. Temporary ones stay at turn `home`, where they are in the cache.
  [[nodiscard]] Tile tile_at(Addresses addresses, Index turn, Index home) const {
    Tile tile = start(addresses);
    for (std::size_t i = 0; turn > 0 && i < most_operands; ++i)
      tile.operands[i].data += (is_temporary[i] ? home : turn) * axes.front().strides[i];
    return tile;
  }

  /// Runs `count` turns of the outermost loop.
  void run(Tile tile, Index count) const {
    tile.rows = axes.size() == 1 ? 1 : axes[axes.size() - 2].size;
    tile.columns = axes.back().size;
    if (axes.size() > 2) {
      descend(tile, 0, count);
    } else {
      (axes.size() == 1 ? tile.columns : tile.rows) = count;
      kernel(tile);
    }
  }

  /// Runs a rectangle of a loop with two axes.
  void run(Addresses addresses, Index row, Index rows, Index column, Index columns) const {
    Tile tile = start(addresses);
    advance(tile, axes[0], row);
    advance(tile, axes[1], column);
    bool flat = true;
    for (const Strided& operand : tile.operands) flat &= operand.row == operand.step * columns;
    tile.rows = flat ? 1 : rows;
    tile.columns = flat ? rows * columns : columns;
    kernel(tile);
  }

 private:
  [[nodiscard]] Tile start(Addresses addresses) const {
    Tile tile;
    tile.update = update;
    const Axis& rows = axes[axes.size() > 1 ? axes.size() - 2 : 0];
    for (std::size_t i = 0; i < places.size(); ++i) {
      tile.operands[i] = {places[i].in(addresses), rows.strides[i], axes.back().strides[i]};
    }
    return tile;
  }

  static void advance(Tile& tile, const Axis& axis, Index turns) {
    for (std::size_t i = 0; i < most_operands; ++i) tile.operands[i].data += turns * axis.strides[i];
  }

  void descend(Tile tile, std::size_t level, Index count) const {  // NOLINT(misc-no-recursion)
    for (Index turn = 0; turn < count; ++turn) {
      level + 3 == axes.size() ? kernel(tile) : descend(tile, level + 1, axes[level + 1].size);
      advance(tile, axes[level], 1);
    }
  }
};

}  // namespace cpu

}  // namespace fulmen::detail::graph
