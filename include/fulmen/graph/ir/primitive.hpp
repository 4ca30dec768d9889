#pragma once

// The operations of the IR. It needs no LibTorch.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace fulmen::detail::graph {

/// What a primitive's operands and results must be like.
enum class Form : std::uint8_t {
  call,        ///< Whatever LibTorch's operation takes and gives.
  arithmetic,  ///< Operands of the result's type, which broadcast to it.
  comparison,  ///< Two operands of one type, and a result of truth values.
  selection,   ///< Truth values, and two operands of the result's type.
  copy,        ///< One operand of any type, which broadcasts to the result.
  iota,        ///< No operand. The result is 0, 1, 2 and so on.
  reduction,   ///< The result has size 1 in each dimension that is reduced.
  product,     ///< Matrices, with up to two batch dimensions before them.
  windows,     ///< A product whose first factor has several dimensions for its rows, and several for its depth.
  squares,     ///< It maps the first two of six dimensions linearly. The last is dense.
  indexing,    ///< Contiguous matrices, of which the second holds indices. Rows come in a batch of matrices.
  update,      ///< A gradient and its parameter. There is no result: it changes the parameter.
};

// Each row has a name, a form and the number of operands. In the formulas, those are a, b and c.
// clang-format off
#define FULMEN_DETAIL_PRIMITIVES(row) \
  row(call, call, 0)  /* one of LibTorch's operations, taken whole */ \
  row(abs, arithmetic, 1) \
  row(cos, arithmetic, 1) \
  row(erf, arithmetic, 1) \
  row(exp, arithmetic, 1) \
  row(expm1, arithmetic, 1) \
  row(log, arithmetic, 1) \
  row(log1p, arithmetic, 1) \
  row(logical_not, arithmetic, 1) \
  row(relu, arithmetic, 1) \
  row(sigmoid, arithmetic, 1) \
  row(sign, arithmetic, 1) \
  row(sin, arithmetic, 1) \
  row(sqrt, arithmetic, 1) \
  row(tanh, arithmetic, 1) \
  row(add, arithmetic, 2) \
  row(divide, arithmetic, 2)  /* integers round towards 0 */ \
  row(hypot, arithmetic, 2) \
  row(logical_and, arithmetic, 2) \
  row(logical_or, arithmetic, 2) \
  row(maximum, arithmetic, 2)  /* NaN in either spreads */ \
  row(minimum, arithmetic, 2) \
  row(multiply, arithmetic, 2) \
  row(subtract, arithmetic, 2) \
  row(equal, comparison, 2) \
  row(less, comparison, 2) \
  row(less_equal, comparison, 2) \
  row(not_equal, comparison, 2) \
  row(select, selection, 3)  /* a ? b : c */ \
  row(copy, copy, 1) \
  row(iota, iota, 0) \
  row(reduce_sum, reduction, 1) \
  row(reduce_max, reduction, 1) \
  row(reduce_min, reduction, 1) \
  row(matmul, product, 2) \
  row(window_matmul, windows, 2) \
  row(window_channels, windows, 2)  /* result[row][c] = the sum of a[row][k][c] * b[k][c] */ \
  row(winograd_input, squares, 1)  /* from 5 by 5 to 5 by 5. ops/winograd.hpp explains these three. */ \
  row(winograd_filter, squares, 1)  /* from 3 by 3 to 5 by 5 */ \
  row(winograd_output, squares, 1)  /* from 5 by 5 to 3 by 3 */ \
  row(gather_rows, indexing, 2)  /* result[n][i] = a[n][b[i]] */ \
  row(scatter_add_rows, indexing, 2)  /* result[n][b[i]] += a[n][i], from zero */ \
  row(gather_columns, indexing, 2)  /* result[row][i] = a[row][b[row][i]] */ \
  row(scatter_add_columns, indexing, 2)  /* result[row][b[row][i]] += a[row][i], from zero */ \
  row(update, update, 2) \
  /* Only files have these, and the CPU leaves them to LibTorch. */ \
  row(acos, arithmetic, 1) \
  row(asin, arithmetic, 1) \
  row(atan, arithmetic, 1) \
  row(atanh, arithmetic, 1) \
  row(ceil, arithmetic, 1) \
  row(cosh, arithmetic, 1) \
  row(floor, arithmetic, 1) \
  row(round, arithmetic, 1)  /* halves go to the even neighbour */ \
  row(sinh, arithmetic, 1) \
  row(tan, arithmetic, 1) \
  row(atan2, arithmetic, 2) \
  row(fmod, arithmetic, 2)  /* with the sign of a */ \
  row(pow, arithmetic, 2) \
  /* The rest only save passes over the data. decompose/expansions.hpp has each in terms of the above. */ \
  row(gelu, arithmetic, 1) \
  row(hardswish, arithmetic, 1) \
  row(silu, arithmetic, 1) \
  row(elu, arithmetic, 2)  /* a > 0 ? a : b * expm1(a) */ \
  row(elu_backward, arithmetic, 3)  /* b > 0 ? a : a * c * exp(b) */ \
  row(gelu_backward, arithmetic, 2)  /* of a gradient and the argument */ \
  row(hardswish_backward, arithmetic, 2) \
  row(silu_backward, arithmetic, 2) \
  row(sigmoid_backward, arithmetic, 2)  /* of a gradient and the result */ \
  row(tanh_backward, arithmetic, 2) \
  row(threshold_backward, arithmetic, 3)  /* b <= c ? 0 : a */ \
  row(lerp, arithmetic, 3)  /* a + c * (b - a) */ \
  row(multiply_add, arithmetic, 3)  /* a * b + c */ \
  row(subtract_multiply, arithmetic, 3)  /* (a - b) * c */ \
  row(greater_or_nan, comparison, 2)  /* a > b, or a is NaN */
// clang-format on

#define FULMEN_DETAIL_ENUMERATOR(name, form, operands) name,
enum class Primitive : std::uint8_t { FULMEN_DETAIL_PRIMITIVES(FULMEN_DETAIL_ENUMERATOR) };
#undef FULMEN_DETAIL_ENUMERATOR

struct PrimitiveInfo {
  std::string_view name;
  Form form;
  std::size_t operands;
};

#define FULMEN_DETAIL_INFO(name, form, operands) PrimitiveInfo{#name, Form::form, operands},
inline constexpr std::array primitives{FULMEN_DETAIL_PRIMITIVES(FULMEN_DETAIL_INFO)};
#undef FULMEN_DETAIL_INFO
#undef FULMEN_DETAIL_PRIMITIVES

constexpr const PrimitiveInfo& info_of(Primitive primitive) { return primitives[static_cast<std::size_t>(primitive)]; }

constexpr bool is_elementwise(Form form) {
  return form == Form::arithmetic || form == Form::comparison || form == Form::selection;
}

constexpr bool is_product(Form form) { return form == Form::product || form == Form::windows; }

/// How an indexing primitive treats its indices. Any other that is out of range is an error.
struct IndexOptions {
  bool wraps = false;         ///< A negative one counts from the end.
  bool skips = false;         ///< There is one that gathers 0, and scatters nothing:
  std::int64_t skipped = -1;  ///< this one.

  friend bool operator==(const IndexOptions&, const IndexOptions&) = default;
};

}  // namespace fulmen::detail::graph
