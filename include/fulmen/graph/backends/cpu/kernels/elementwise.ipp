// The elementwise primitives, over a tile.

template <Primitive primitive, class V>
HWY_INLINE V apply(V x) {
  if constexpr (primitive == Primitive::abs) return hn::Abs(x);
  if constexpr (primitive == Primitive::cos) return sin_or_cos<true>(x);
  if constexpr (primitive == Primitive::erf) return erf(x);
  if constexpr (primitive == Primitive::exp) return exp(x);
  if constexpr (primitive == Primitive::expm1) return expm1(x);
  if constexpr (primitive == Primitive::gelu) return x * normal_cdf(x, exp_of_negative(splat<V>(-0.5) * x * x));
  if constexpr (primitive == Primitive::hardswish)
    return x * at_most(at_least(x + splat<V>(3), 0), 6) * splat<V>(1.0 / 6);
  if constexpr (primitive == Primitive::log) return log(x);
  if constexpr (primitive == Primitive::log1p) return log1p(x);
  if constexpr (primitive == Primitive::logical_not) return hn::Not(x);
  if constexpr (primitive == Primitive::relu) return hn::IfThenZeroElse(x < splat<V>(0), x);
  if constexpr (primitive == Primitive::sigmoid) return sigmoid(x);
  if constexpr (primitive == Primitive::sign)
    return hn::IfThenElseZero(splat<V>(0) < x, splat<V>(1)) - hn::IfThenElseZero(x < splat<V>(0), splat<V>(1));
  if constexpr (primitive == Primitive::silu) return x * sigmoid(x);
  if constexpr (primitive == Primitive::sin) return sin_or_cos<false>(x);
  if constexpr (primitive == Primitive::sqrt) return hn::Sqrt(x);
  if constexpr (primitive == Primitive::tanh) return tanh(x);
}

template <Primitive primitive, class V>
HWY_INLINE auto apply(V a, V b) {
  if constexpr (primitive == Primitive::add) return a + b;
  if constexpr (primitive == Primitive::divide) return a / b;
  if constexpr (primitive == Primitive::elu)
    return hn::IfThenElse(splat<V>(0) < a, a, b * expm1_within_limit(at_least(a, -expm1_limit<V>)));
  if constexpr (primitive == Primitive::equal) return a == b;
  if constexpr (primitive == Primitive::greater_or_nan) return hn::Or(b < a, hn::IsNaN(a));
  if constexpr (primitive == Primitive::hypot) return hypot(a, b);
  if constexpr (primitive == Primitive::less) return a < b;
  if constexpr (primitive == Primitive::less_equal) return a <= b;
  if constexpr (primitive == Primitive::logical_and) return hn::And(a, b);
  if constexpr (primitive == Primitive::logical_or) return hn::Or(a, b);
  if constexpr (primitive == Primitive::multiply) return hn::Mul(a, b);
  if constexpr (primitive == Primitive::not_equal) return hn::Not(a == b);  // Highway's own is false for NaN
  if constexpr (primitive == Primitive::sigmoid_backward) return a * (splat<V>(1) - b) * b;
  if constexpr (primitive == Primitive::subtract) return a - b;
  if constexpr (primitive == Primitive::tanh_backward) return a * hn::NegMulAdd(b, b, splat<V>(1));
  if constexpr (primitive == Primitive::maximum || primitive == Primitive::minimum) {
    const auto b_wins = primitive == Primitive::maximum ? a < b : b < a;
    if constexpr (std::floating_point<hn::TFromV<V>>) {
      return hn::IfThenElse(hn::Or(b_wins, hn::IsNaN(b)), b, a);
    } else {
      return hn::IfThenElse(b_wins, b, a);
    }
  }
  if constexpr (primitive == Primitive::gelu_backward) {
    const V gaussian = exp_of_negative(splat<V>(-0.5) * b * b);
    return a *
           hn::MulAdd(b * splat<V>(std::numbers::inv_sqrtpi / std::numbers::sqrt2), gaussian, normal_cdf(b, gaussian));
  }
  if constexpr (primitive == Primitive::hardswish_backward) {
    const V between = a * hn::MulAdd(b, splat<V>(1.0 / 3), splat<V>(0.5));
    return hn::IfThenZeroElse(b <= splat<V>(-3), hn::IfThenElse(b < splat<V>(3), between, a));
  }
  if constexpr (primitive == Primitive::silu_backward) {
    const V gate = sigmoid(b);
    return a * gate * hn::MulAdd(b, splat<V>(1) - gate, splat<V>(1));
  }
}

template <Primitive primitive, class First, class V>
HWY_INLINE V apply(First a, V b, V c) {
  if constexpr (primitive == Primitive::elu_backward)
    return hn::IfThenElse(b <= splat<V>(0), a * c * exp_of_negative(b), a);
  if constexpr (primitive == Primitive::lerp) return hn::MulAdd(c, b - a, a);
  if constexpr (primitive == Primitive::multiply_add) return hn::MulAdd(a, b, c);
  if constexpr (primitive == Primitive::select) return hn::IfThenElse(a, b, c);
  if constexpr (primitive == Primitive::subtract_multiply) return (a - b) * c;
  if constexpr (primitive == Primitive::threshold_backward) return hn::IfThenZeroElse(b <= c, a);
}

/// Reads a row of an operand, vector by vector. One that is broadcast along the row is read from `same`, so that one
/// loop serves every mixture.
template <class T, class Element>
struct RowReader {
  const Lane<Element>* next;
  Index advance;

  static HWY_INLINE RowReader of(const Strided& operand, Index row, Vec<T>& same) {
    const Lane<Element>* const line = operand.line<Lane<Element>>(row);
    if (operand.step != 0) return {line, lanes<T>};
    same = hn::BitCast(Tag<T>{}, hn::Set(Tag<Element>{}, *line));
    return {reinterpret_cast<const Lane<Element>*>(&same), 0};
  }

  template <class Count>
  HWY_INLINE auto take(Count count) {
    next += advance;
    return load_operand<T, Element>(next - advance, count);
  }
};

template <Primitive primitive, class T, class Result, class... Readers>
HWY_INLINE void map_row(Lane<Result>* out, Index left, Readers... readers) {
  HWY_UNROLL(2)
  for (; left >= lanes<T>; left -= lanes<T>, out += lanes<T>)
    store_result<T, Result>(out, apply<primitive>(readers.take(Whole{})...), Whole{});
  if (left > 0) store_result<T, Result>(out, apply<primitive>(readers.take(left)...), left);
}

/// The tile is a copy, so the compiler knows that no store changes it.
template <Primitive primitive, class T, std::size_t... operand>
HWY_INLINE void map_rows(const Tile tile, std::index_sequence<operand...> /*all*/) {
  constexpr Form form = info_of(primitive).form;
  using Result = std::conditional_t<form == Form::comparison, bool, T>;
  Vec<T> same[sizeof...(operand)];
  if constexpr (std::floating_point<T> && form == Form::arithmetic) {
    if (tile.rows > 1 && tile.columns % lanes<T> == 0 && ((tile.operands[operand + 1].step != 0) && ...)) {
      for (Index row = 0; row < tile.rows; ++row) {  // short rows, as of a pixel's channels, are common
        for (Index at = 0; at < tile.columns; at += lanes<T>)
          store(tile.operands[0].line<T>(row) + at,
                apply<primitive>(load(tile.operands[operand + 1].template line<T>(row) + at)...));
      }
      return;
    }
  }
  for (Index row = 0; row < tile.rows; ++row) {
    map_row<primitive, T, Result>(
        tile.operands[0].line<Lane<Result>>(row), tile.columns,
        RowReader<T, std::conditional_t<form == Form::selection && operand == 0, bool, T>>::of(
            tile.operands[operand + 1], row, same[operand])...);
  }
}

/// The result's rows are dense, and each operand's are dense or broadcast.
template <Primitive primitive, class T>
void map(const Tile& tile) {
  map_rows<primitive, T>(tile, std::make_index_sequence<info_of(primitive).operands>{});
}
