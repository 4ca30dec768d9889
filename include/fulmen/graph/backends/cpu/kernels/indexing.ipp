// Kernels that follow indices. Each index is checked before it is used.

inline constexpr Index skipped = -1;

/// The index to use, or `skipped`. Users never see the exception: the step is run again eagerly, and LibTorch throws.
HWY_INLINE Index checked(Index index, Index count, IndexOptions options) {
  if (options.skips && index == options.skipped) return skipped;
  if (options.wraps && index < 0) index += count;
  if (index < 0 || index >= count) throw std::out_of_range{"an index is out of range"};
  return index;
}

template <class T>
HWY_INLINE T* row_of(const Dense& matrix, Index row) {
  return reinterpret_cast<T*>(matrix.data) + (row * matrix.columns);
}

template <class T>
HWY_INLINE void copy_row(T* to, const T* from, Index left) {
  for (; left >= lanes<T>; left -= lanes<T>, to += lanes<T>, from += lanes<T>) store(to, load(from));
  if (left == 1) *to = *from;
  if (left > 1) store(to, load(from, left), left);
}

template <class T>
void gather_rows(const Dense& out, const Dense& values, const Index* indices, IndexOptions options) {
  for (Index i = 0; i < out.rows; ++i) {
    if (const Index row = checked(indices[i], values.rows, options); row != skipped) {
      copy_row(row_of<Lane<T>>(out, i), row_of<Lane<T>>(values, row), out.columns);
    } else {
      std::fill_n(row_of<T>(out, i), out.columns, T{});
    }
  }
}

template <class T>
void scatter_add_rows(const Dense& out, const Dense& values, const Index* indices, IndexOptions options) {
  std::fill_n(row_of<T>(out, 0), out.rows * out.columns, T{});
  for (Index i = 0; i < values.rows; ++i) {
    const Index row = checked(indices[i], out.rows, options);
    if (row == skipped) continue;
    T* const to = row_of<T>(out, row);
    map_row<Primitive::add, T, T>(to, out.columns, RowReader<T, T>{to, lanes<T>},
                                  RowReader<T, T>{row_of<T>(values, i), lanes<T>});
  }
}

template <class T>
void gather_columns(const Dense& out, const Dense& values, const Index* indices, IndexOptions options) {
  T* to = row_of<T>(out, 0);
  for (Index row = 0; row < out.rows; ++row) {
    for (Index i = out.columns; i > 0; --i) {
      const Index column = checked(*indices++, values.columns, options);
      *to++ = column != skipped ? row_of<T>(values, row)[column] : T{};
    }
  }
}

template <class T>
void scatter_add_columns(const Dense& out, const Dense& values, const Index* indices, IndexOptions options) {
  std::fill_n(row_of<T>(out, 0), out.rows * out.columns, T{});
  const T* from = row_of<T>(values, 0);
  for (Index row = 0; row < out.rows; ++row) {
    for (Index i = values.columns; i > 0; --i, ++from) {
      if (const Index column = checked(*indices++, out.columns, options); column != skipped)
        row_of<T>(out, row)[column] += *from;
    }
  }
}
