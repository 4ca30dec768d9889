// Sums, maxima and minima along the rows of a tile or down its columns. The operand's rows are dense. The order of a
// sum depends on its length alone, and its error grows with the logarithm of that.

template <Primitive primitive, class T>
HWY_INLINE Vec<T> neutral() {
  if constexpr (primitive == Primitive::add) return splat<Vec<T>>(0);
  return splat<Vec<T>>(primitive == Primitive::maximum ? -infinity : infinity);
}

template <Primitive primitive, class V>
HWY_INLINE hn::TFromV<V> across_lanes(V x) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>{}) == 1) {
    return hn::GetLane(x);
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return across_lanes<primitive>(apply<primitive>(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

/// Lane `i` gets `across_lanes(rows[i])`, at a third of the cost of those calls.
template <Primitive primitive, class T>
HWY_INLINE Vec<T> across_each(Vec<T> (&rows)[lanes<T>]) {
  HWY_UNROLL(4)
  for (Index half = lanes<T> / 2; half > 0; half /= 2) {
    HWY_UNROLL(8)
    for (Index i = 0; i < half; ++i) {
      rows[i] = apply<primitive>(hn::InterleaveWholeLower(Tag<T>{}, rows[i], rows[i + half]),
                                 hn::InterleaveWholeUpper(Tag<T>{}, rows[i], rows[i + half]));
    }
  }
  return rows[0];
}

inline constexpr Index longest_fold = 64;

/// Folds a few vectors that lie `stride` elements apart. Four chains hide the latency.
template <Primitive primitive, class T, class Count>
HWY_INLINE Vec<T> fold_few(const T* from, Index count, Index stride, Count width) {
  Vec<T> total = neutral<primitive, T>();
  if (count >= 4) {
    Vec<T> chains[] = {total, total, total, total};
    for (; count >= 4; count -= 4) {
      HWY_UNROLL(4)
      for (Vec<T>& chain : chains) {
        chain = apply<primitive>(chain, load(from, width));
        from += stride;
      }
    }
    total = apply<primitive>(apply<primitive>(chains[0], chains[1]), apply<primitive>(chains[2], chains[3]));
  }
  for (; count > 0; --count, from += stride) total = apply<primitive>(total, load(from, width));
  return total;
}

/// Pairwise folding, which keeps the error of a long sum small.
template <Primitive primitive, class T>
HWY_NOINLINE Vec<T> fold_in_halves(const T* from, Index count, Index stride,
                                   Index width) {  // NOLINT(misc-no-recursion)
  if (count <= longest_fold) return fold_few<primitive>(from, count, stride, width);
  const Index half = round_up(count / 2, longest_fold);
  const Vec<T> first = fold_in_halves<primitive>(from, half, stride, width);
  return apply<primitive>(first, fold_in_halves<primitive>(from + (half * stride), count - half, stride, width));
}

/// A row, folded into one vector.
template <Primitive primitive, class T>
HWY_INLINE Vec<T> fold_row(const T* from, Index columns) {
  const Index whole = columns / lanes<T>;
  const Index rest = columns % lanes<T>;
  const Vec<T> total = whole <= longest_fold ? fold_few<primitive>(from, whole, lanes<T>, Whole{})
                                             : fold_in_halves<primitive>(from, whole, lanes<T>, lanes<T>);
  if (rest == 0) return total;
  const auto is_there = hn::FirstN(Tag<T>{}, static_cast<std::size_t>(rest));
  return apply<primitive>(total, hn::IfThenElse(is_there, load(from + columns - rest, rest), neutral<primitive, T>()));
}

template <Primitive primitive, class T>
HWY_INLINE void reduce_along_rows(const Tile tile) {
  const Strided out = tile.operands[0];
  Index row = 0;
  for (; out.row == bytes_of<T> && row + lanes<T> <= tile.rows; row += lanes<T>) {
    Vec<T> rows[lanes<T>];
    HWY_UNROLL(1)
    for (Index i = 0; i < lanes<T>; ++i) rows[i] = fold_row<primitive>(tile.operands[1].line<T>(row + i), tile.columns);
    store(out.line<T>(row), across_each<primitive, T>(rows));
  }
  for (; row < tile.rows; ++row)
    *out.line<T>(row) = across_lanes<primitive>(fold_row<primitive>(tile.operands[1].line<T>(row), tile.columns));
}

template <Primitive primitive, class T>
HWY_INLINE void reduce_down_columns(const Tile tile) {
  const Strided in = tile.operands[1];
  for (Index column = 0; column < tile.columns; column += lanes<T>) {
    const Index width = filled<T>(tile.columns - column);
    const T* const from = in.line<T>(0) + column;
    store(tile.operands[0].line<T>(0) + column, fold_in_halves<primitive>(from, tile.rows, in.row / bytes_of<T>, width),
          width);
  }
}

template <class T>
void sum_blocks(const Tile& given) {
  const Tile tile = given;
  const Index stride = tile.operands[1].row / bytes_of<T>;
  for (Index row = 0; row < tile.rows; row += rows_in_block) {
    const Index count = std::min(rows_in_block, tile.rows - row);
    const T* const from = tile.operands[1].line<T>(row);
    T* const to = tile.operands[0].line<T>(row / rows_in_block);
    Index at = 0;
    for (; at + lanes<T> <= tile.columns; at += lanes<T>)
      store(to + at, fold_few<Primitive::add>(from + at, count, stride, Whole{}));
    if (const Index left = tile.columns - at; left > 0)
      store(to + at, fold_few<Primitive::add>(from + at, count, stride, left), left);
  }
}

/// The result has stride 0 along what is reduced.
template <Primitive primitive, class T>
void reduce(const Tile& tile) {
  tile.operands[0].step == 0 ? reduce_along_rows<primitive, T>(tile) : reduce_down_columns<primitive, T>(tile);
}
