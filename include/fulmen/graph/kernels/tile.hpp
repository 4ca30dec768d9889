#pragma once

// What the vector kernels are given. It needs no LibTorch.

#include <array>
#include <cstddef>
#include <cstdint>

#include <fulmen/graph/update.hpp>

namespace fulmen::detail::graph {

using Index = std::int64_t;

constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }
constexpr Index round_up(Index count, Index size) { return divide_up(count, size) * size; }

/// An elementwise function, in order of the number of operands. A truth value is 0 or 1. `at_least` is a `maximum`
/// whose second operand is no NaN. `beats` is `>`, or true of a NaN. A `*_slope` takes a gradient and the function's
/// result (tanh, sigmoid) or argument (gelu, silu).
enum class Function : std::uint8_t {
  // clang-format off
  abs, erf, exp, expm1, gelu, log, log1p, sigmoid, sign, silu, sqrt, tanh,
  add, at_least, beats, divide, equal, gelu_slope, less, less_equal, maximum, minimum, multiply, sigmoid_slope, silu_slope, subtract,
  tanh_slope, unequal,
  // clang-format on
  keep_above,         ///< b <= c ? 0 : a
  lerp,               ///< a + c * (b - a)
  multiply_add,       ///< a * b + c
  select,             ///< a ? b : c
  subtract_multiply,  ///< (a - b) * c
};

inline constexpr std::size_t function_count = static_cast<std::size_t>(Function::subtract_multiply) + 1;

constexpr std::size_t arity(Function function) {
  if (function < Function::add) return 1;
  return function < Function::keep_above ? 2 : 3;
}

/// A matrix in memory. The strides count bytes.
struct Strided {
  std::byte* data = nullptr;
  Index row = 0;
  Index step = 0;

  template <class T = float>
  [[gnu::always_inline]] T* line(Index index) const {
    return reinterpret_cast<T*>(data + (index * row));
  }
};

inline constexpr std::size_t most_operands = 4;

/// The two innermost loops of an operation. The first operand is its result.
struct Tile {
  Index rows = 0;
  Index columns = 0;
  Strided operands[most_operands];
  bool first = true;  ///< Whether a reduction begins here, and does not continue one.
  const Update* update = nullptr;
};

using TileKernel = void (*)(const Tile&);

/// What is done to a product's sums before they leave the registers, in this order. Null leaves a step out.
struct Finish {
  const float* bias = nullptr;  ///< It is added. One value for each column, or for each row.
  bool bias_by_row = false;
  const float* floor = nullptr;      ///< A number to which smaller sums rise.
  const float* gate = nullptr;       ///< Laid out as the result, which is 0 where this is at most
  const float* threshold = nullptr;  ///< this number.
};

/// `c = a * b`, or `c += a * b`, where `b` is at most a panel wide and its rows can be read in whole vectors. The
/// strides count floats.
struct Block {
  Index rows, columns, depth;
  const float* a;
  Index a_row, a_step;
  const float* b;
  Index b_row;
  float* c;
  Index c_row;
  bool accumulate;
  Finish finish;
};

/// The kernels for one instruction set.
struct Kernels {
  const char* name;
  Index lanes;
  Index panel;  ///< The most columns of a `Block`.
  std::array<TileKernel, function_count> map;
  TileKernel sum, maximum, minimum;
  TileKernel copy;
  TileKernel pack;  ///< A copy that may write each row up to a whole vector.
  TileKernel update;
  void (*multiply)(const Block&);
  /// Both factors are dense along the depth, and `b_row` leads to the next column.
  void (*multiply_along)(const Block&);
};

}  // namespace fulmen::detail::graph
