#pragma once

// What the CPU's kernels are given, and the table of them. It needs no LibTorch and no Highway.

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include <fulmen/graph/ir/index.hpp>
#include <fulmen/graph/ir/primitive.hpp>
#include <fulmen/graph/update.hpp>

namespace fulmen::detail::graph::cpu {

// [elements]
/// The element types. Each gets the kernels that suit its kind: truth values, integers or floating point.
using Elements = std::tuple<bool, std::uint8_t, std::int64_t, float, double>;
// [/elements]

inline constexpr std::size_t element_count = std::tuple_size_v<Elements>;

/// A matrix in memory. The strides count bytes.
struct Strided {
  std::byte* data = nullptr;
  Index row = 0;   ///< From one row to the next.
  Index step = 0;  ///< From one column to the next.

  template <class T>
  [[gnu::always_inline]] T* line(Index index) const {
    return reinterpret_cast<T*>(data + (index * row));
  }
};

inline constexpr std::size_t most_operands = 4;

/// The two innermost loops of a primitive. The first operand is its result.
struct Tile {
  Index rows = 0;
  Index columns = 0;
  Strided operands[most_operands];
  Update* update = nullptr;
};

using TileKernel = void (*)(const Tile&);

/// What is done to a product's sums before they leave the registers, in this order.
struct Epilogue {
  const std::byte* bias = nullptr;  ///< It is added. One value for each column, or for each row.
  bool bias_by_row = false;
  bool relu = false;
  const std::byte* gate = nullptr;       ///< Laid out as the result, which is 0 where this is at most
  const std::byte* threshold = nullptr;  ///< this number.
};

/// `c = a * b`, or `c += a * b`, where `b` is at most `ElementKernels::panel` wide and its rows can be read in whole
/// vectors. The strides count elements.
struct Panel {
  Index rows = 0, columns = 0, depth = 0;
  const std::byte* a = nullptr;
  Index a_row = 0, a_step = 0;
  const std::byte* b = nullptr;
  Index b_row = 0;
  std::byte* c = nullptr;
  Index c_row = 0;
  bool accumulate = false;
  Epilogue epilogue{};
  const Index* a_rows = nullptr;   ///< For windows: where each row of `a` begins,
  const Index* a_steps = nullptr;  ///< and where each element lies from there.
};

using PanelKernel = void (*)(const Panel&);

/// A row of the small squares of pixels that Winograd's method transforms. Each pixel is a dense run of channels. The
/// strides count bytes.
struct Squares {
  std::byte* data;
  Index down, across, next;
};

using SquaresKernel = void (*)(Squares out, Squares in, Index count, Index channels);

/// A sum down columns adds up blocks of so many rows, and then their sums.
inline constexpr Index rows_in_block = 16;

/// A contiguous matrix.
struct Dense {
  std::byte* data;
  Index rows, columns;
};

/// It throws if an index is out of range.
using IndexKernel = void (*)(const Dense& out, const Dense& values, const Index* indices, IndexOptions);

/// The kernels for one element type. Those that it lacks are null.
struct ElementKernels {
  Index bytes = 0;  ///< Of one element.
  Index lanes = 0;  ///< The elements in a vector.
  Index panel = 0;  ///< The most columns of a `Panel`.
  std::array<TileKernel, primitives.size()> tiles{};
  std::array<IndexKernel, primitives.size()> indexing{};
  std::array<SquaresKernel, primitives.size()> squares{};
  std::array<PanelKernel, primitives.size()> products{};
  std::array<TileKernel, element_count> copy_from{};  ///< By the operand's type.
  TileKernel copy = nullptr;
  TileKernel pack = nullptr;        ///< A copy that may write each row up to a whole vector.
  TileKernel sum_blocks = nullptr;  ///< The result has a row for each block of rows.
  double (*sum_of_squares)(const std::byte*, Index count) = nullptr;
  /// Both factors are dense along the depth, and `b_row` leads to the next column.
  PanelKernel multiply_along = nullptr;

  [[nodiscard]] TileKernel tile(Primitive primitive) const { return tiles[static_cast<std::size_t>(primitive)]; }
};

/// The state of a Mersenne twister, MT19937.
struct Twister {
  static constexpr Index size = 624;

  std::uint32_t* words;
  Index used;
};

/// The kernels for one instruction set.
struct Kernels {
  const char* name = nullptr;
  std::array<ElementKernels, element_count> by_element{};
  /// Draws 1 where the low 53 bits of two words are below `limit`, and otherwise 0.
  void (*draw_bernoulli)(Twister&, std::uint64_t limit, float* out, Index count) = nullptr;
};

/// The kernels of each instruction set that this processor has, the fastest last.
std::vector<const Kernels*> supported_kernels();

/// The kernels that new programs get. Tests change them.
const Kernels*& chosen_kernels();

}  // namespace fulmen::detail::graph::cpu
