// Copies between any two layouts and element types. With `is_padded`, each row of the result has room up to a whole
// vector.

template <class To, class From>
HWY_INLINE void copy_one_by_one(const Tile& tile, Index row) {
  const Index out_step = tile.operands[0].step / bytes_of<To>;
  const Index in_step = tile.operands[1].step / bytes_of<From>;
  To* const to = tile.operands[0].line<To>(row);
  const From* const from = tile.operands[1].line<From>(row);
  HWY_UNROLL(4)
  for (Index column = 0; column < tile.columns; ++column)
    to[column * out_step] = static_cast<To>(from[column * in_step]);
}

/// Loads each block of 16 bytes from another line.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(const hn::TFromD<D>* from, Index stride) {
  if constexpr (hn::MaxLanes(D{}) * sizeof *from <= 16) {
    return hn::LoadU(D{}, from);
  } else {
    const auto half = static_cast<Index>(hn::MaxLanes(D{}) / 2);
    return hn::Combine(D{}, load_blocks<hn::Half<D>>(from + (half * stride), stride),
                       load_blocks<hn::Half<D>>(from, stride));
  }
}

/// The lanes in a block of 16 bytes, within which shuffles are cheap.
template <class T>
inline constexpr Index block_lanes = std::min(lanes<T>, 16 / bytes_of<T>);

/// Transposes `lanes` lines of one block each into `block_lanes` vectors. The loads do the part of the work that would
/// cross blocks.
template <class T>
HWY_INLINE void transpose_blocks(T* to, Index to_row, const T* from, Index stride) {
  Vec<T> rows[block_lanes<T>];
  HWY_UNROLL(4)
  for (Index i = 0; i < block_lanes<T>; ++i) rows[i] = load_blocks<Tag<T>>(from + (i * stride), stride);
  if constexpr (block_lanes<T> > 1) {
    HWY_UNROLL(2)
    for (Index pass = 1; pass < block_lanes<T>; pass *= 2) {
      Vec<T> next[block_lanes<T>];
      HWY_UNROLL(2)
      for (Index i = 0; i < block_lanes<T> / 2; ++i) {
        next[2 * i] = hn::InterleaveLower(Tag<T>{}, rows[i], rows[i + (block_lanes<T> / 2)]);
        next[(2 * i) + 1] = hn::InterleaveUpper(Tag<T>{}, rows[i], rows[i + (block_lanes<T> / 2)]);
      }
      HWY_UNROLL(4)
      for (Index i = 0; i < block_lanes<T>; ++i) rows[i] = next[i];
    }
  }
  HWY_UNROLL(4)
  for (Index i = 0; i < block_lanes<T>; ++i) store(to + (i * to_row), rows[i]);
}

/// The tile needs at least `block_lanes` rows and `lanes` columns. At its edges, the last step overlaps the one before.
template <class T>
HWY_INLINE void copy_transposed(const Tile tile) {
  constexpr Index line = 64 / bytes_of<T>;
  const Strided out = tile.operands[0];
  const Index stride = tile.operands[1].step / bytes_of<T>;
  for (Index band = 0; band < tile.rows; band += 4 * line) {
    for (Index next = 0; next < tile.columns; next += lanes<T>) {
      const Index column = std::min(next, tile.columns - lanes<T>);
      const T* const from = tile.operands[1].line<T>(0) + (column * stride);
      for (Index wanted = band; wanted < std::min(band + (4 * line), tile.rows); wanted += block_lanes<T>) {
        const Index row = std::min(wanted, tile.rows - block_lanes<T>);
        transpose_blocks(out.line<T>(row) + column, out.row / bytes_of<T>, from + row, stride);
      }
    }
  }
}

template <class T, bool is_padded>
void copy(const Tile& given) {
  const Tile tile = given;
  const Strided out = tile.operands[0];
  const Strided in = tile.operands[1];
  if (out.step == bytes_of<T> && in.step <= bytes_of<T>) {
    for (Index row = 0; row < tile.rows; ++row) {
      T* to = out.line<T>(row);
      const T* from = in.line<T>(row);
      Index left = tile.columns;
      if (in.step == 0) {
        const Vec<T> same = hn::Set(Tag<T>{}, *from);
        for (; left >= lanes<T>; left -= lanes<T>, to += lanes<T>) store(to, same);
        if (left > 0) store(to, same, is_padded ? lanes<T> : left);
        continue;
      }
      for (; left >= 2 * lanes<T>; left -= 2 * lanes<T>, to += 2 * lanes<T>, from += 2 * lanes<T>) {
        const Vec<T> second = load(from + lanes<T>);
        store(to, load(from));
        store(to + lanes<T>, second);
      }
      for (; left > 0; left -= lanes<T>, to += lanes<T>, from += lanes<T>)
        store(to, load(from, filled<T>(left)), is_padded ? lanes<T> : filled<T>(left));
    }
    return;
  }
  if constexpr (is_padded) {
    for (Index row = 0; tile.columns % lanes<T> != 0 && row < tile.rows; ++row)
      store(out.line<T>(row) + (tile.columns / lanes<T> * lanes<T>), splat<Vec<T>>(0));
  }
  if constexpr (std::floating_point<T>) {
    if (out.step == bytes_of<T> && in.row == bytes_of<T> && tile.rows >= block_lanes<T> && tile.columns >= lanes<T>)
      return copy_transposed<T>(tile);  // NOLINT(*-void-value)
  }
  if (tile.rows > tile.columns && tile.columns < lanes<T>) {  // the longer loop goes inside
    const Tile transposed{tile.columns, tile.rows, {{out.data, out.step, out.row}, {in.data, in.step, in.row}}};
    for (Index row = 0; row < transposed.rows; ++row) copy_one_by_one<T, T>(transposed, row);
    return;
  }
  for (Index row = 0; row < tile.rows; ++row) copy_one_by_one<T, T>(tile, row);
}

/// A vector of the wider type at a time.
template <class To, class From, class Count>
HWY_INLINE void convert_vector(To* to, const From* from, Count count) {
  if constexpr (sizeof(From) == 1) {
    const auto wide = load_widened<To>(reinterpret_cast<const std::uint8_t*>(from), count);
    store(to, hn::ConvertTo(Tag<To>{}, hn::BitCast(hn::RebindToSigned<Tag<To>>{}, wide)), count);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    store(to, hn::PromoteTo(Tag<To>{}, load_lanes(hn::Rebind<From, Tag<To>>{}, from, count)), count);
  } else {
    store(to, hn::DemoteTo(hn::Rebind<To, Tag<From>>{}, load(from, count)), count);
  }
}

template <class To, class From>
void convert(const Tile& given) {
  const Tile tile = given;
  for (Index row = 0; row < tile.rows; ++row) {
    if constexpr (std::floating_point<To> && (std::floating_point<From> || sizeof(From) == 1)) {
      if (tile.operands[0].step == bytes_of<To> && tile.operands[1].step == bytes_of<From>) {
        constexpr Index width = std::min(lanes<To>, lanes<From>);
        To* to = tile.operands[0].line<To>(row);
        const From* from = tile.operands[1].line<From>(row);
        Index left = tile.columns;
        for (; left >= width; left -= width, to += width, from += width) convert_vector(to, from, Whole{});
        if (left > 0) convert_vector(to, from, left);
        continue;
      }
    }
    copy_one_by_one<To, From>(tile, row);
  }
}

template <class T>
void iota(const Tile& tile) {
  for (Index i = 0; i < tile.columns; ++i) tile.operands[0].line<T>(0)[i] = static_cast<T>(i);
}
