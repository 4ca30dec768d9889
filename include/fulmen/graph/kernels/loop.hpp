#pragma once

#include <array>
#include <cstddef>
#include <span>

#include <c10/util/SmallVector.h>

#include <fulmen/graph/kernels/tile.hpp>

namespace fulmen::detail::graph {

/// Where each region of a program's memory lies in this step.
using Addresses = std::span<std::byte* const>;

struct Place {
  std::size_t memory = 0;
  Index offset = 0;  ///< In bytes.

  friend bool operator==(const Place&, const Place&) = default;

  template <class T = std::byte>
  [[nodiscard]] T* in(Addresses addresses) const {
    return reinterpret_cast<T*>(addresses[memory] + offset);
  }
};

struct Axis {
  Index size = 1;
  std::array<Index, most_operands> strides{};  ///< In bytes. The result's is 0 along an axis that is reduced.
};

using Axes = c10::SmallVector<Axis, 2>;

/// A nest of loops around a tile kernel.
struct Loop {
  TileKernel kernel = nullptr;
  Axes axes{};                                      ///< From the outermost in. There is at least one.
  c10::SmallVector<Place, most_operands> places{};  ///< The result, then the operands.
  const Update* update = nullptr;

  /// Runs `count` turns of the outermost loop, from `first` on.
  void run(Addresses addresses, Index first, Index count) const {
    Tile tile = start(addresses);
    const Axis& outer = axes.front();
    advance(tile, outer, first);
    tile.first = first == 0 || outer.strides[0] != 0;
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
    const Axis& axis = axes[level];
    for (Index turn = 0; turn < count; ++turn) {
      level + 3 == axes.size() ? kernel(tile) : descend(tile, level + 1, axes[level + 1].size);
      advance(tile, axis, 1);
      tile.first &= axis.strides[0] != 0;
    }
  }
};

/// Converts between element types, with any strides.
template <class To, class From>
void convert(const Tile& tile) {
  const Strided out = tile.operands[0];
  const Strided in = tile.operands[1];
  const Index out_step = out.step / Index{sizeof(To)};
  const Index in_step = in.step / Index{sizeof(From)};
  for (Index row = 0; row < tile.rows; ++row) {
    for (Index column = 0; column < tile.columns; ++column) {
      out.line<To>(row)[column * out_step] = static_cast<To>(in.line<From>(row)[column * in_step]);
    }
  }
}

}  // namespace fulmen::detail::graph
