// The inner loops of a matrix product. Each element is summed in order of depth.

/// In vectors. Six rows of this width fill three quarters of the registers.
inline constexpr Index widest_panel = HWY_MAX_BYTES == 64 || HWY_ARCH_ARM_A64 ? 4 : 2;

template <class T>
HWY_INLINE const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

/// Applies the panel's `Epilogue` to the sums.
template <class T, Index height, Index width, class Last>
HWY_INLINE void finish_rows(const Panel& panel, Index first_row, Vec<T> (&sums)[height][width], Last last) {
  const Epilogue& how = panel.epilogue;
  HWY_UNROLL(4)
  for (Index v = 0; v < width; ++v) {
    if (how.bias != nullptr && how.bias_by_row) {
      HWY_UNROLL(8)
      for (Index row = 0; row < height; ++row)
        sums[row][v] = sums[row][v] + hn::Set(Tag<T>{}, as<T>(how.bias)[first_row + row]);
    } else if (how.bias != nullptr) {
      const T* const from = as<T>(how.bias) + (v * lanes<T>);
      const Vec<T> bias = v + 1 < width ? load(from) : load(from, last);
      HWY_UNROLL(8)
      for (Index row = 0; row < height; ++row) sums[row][v] = sums[row][v] + bias;
    }
    if (how.relu) {
      HWY_UNROLL(8)
      for (Index row = 0; row < height; ++row) sums[row][v] = apply<Primitive::relu>(sums[row][v]);
    }
    if (how.gate != nullptr) {
      const Vec<T> threshold = hn::Set(Tag<T>{}, *as<T>(how.threshold));
      HWY_UNROLL(8)
      for (Index row = 0; row < height; ++row) {
        const T* const from = as<T>(how.gate) + ((first_row + row) * panel.c_row) + (v * lanes<T>);
        const Vec<T> gate = v + 1 < width ? load(from) : load(from, last);
        sums[row][v] = apply<Primitive::threshold_backward>(sums[row][v], gate, threshold);
      }
    }
  }
}

/// Computes `height` rows of `width` vectors in registers. The last vector has `last` lanes.
template <class T, Primitive primitive, Index height, Index width, class Last>
HWY_INLINE void multiply_rows(const Panel& panel, Index first_row, Last last) {
  const Index a_row = panel.a_row;
  const Index a_step = panel.a_step;
  const Index b_row = panel.b_row;
  const T* a = as<T>(panel.a) + (first_row * a_row);
  const T* b = as<T>(panel.b);
  const Index* step = panel.a_steps;
  const T* starts[height];
  Vec<T> sums[height][width];
  HWY_UNROLL(8)
  for (Index row = 0; row < height; ++row) {
    starts[row] = primitive == Primitive::matmul ? a : a + panel.a_rows[first_row + row];
    HWY_UNROLL(4)
    for (Index v = 0; v < width; ++v) sums[row][v] = splat<Vec<T>>(0);
  }
  Index left = panel.depth;
  do {
    Vec<T> right[width];
    HWY_UNROLL(4)
    for (Index v = 0; v < width; ++v) right[v] = load(b + (v * lanes<T>));
    const Index at = primitive == Primitive::matmul ? 0 : *step++;
    HWY_UNROLL(8)
    for (Index row = 0; row < height; ++row) {
      const T* const from = primitive == Primitive::matmul ? a + (row * a_row) : starts[row] + at;
      HWY_UNROLL(4)
      for (Index v = 0; v < width; ++v) {
        Vec<T> factor = hn::Set(Tag<T>{}, *from);
        if constexpr (primitive == Primitive::window_channels)
          factor = v + 1 < width ? load(from + (v * lanes<T>)) : load(from + (v * lanes<T>), last);
        sums[row][v] = hn::MulAdd(factor, right[v], sums[row][v]);
      }
    }
    a += a_step;
    b += b_row;
  } while (--left > 0);

  const Index c_row = panel.c_row;
  T* const c = reinterpret_cast<T*>(panel.c) + (first_row * c_row);
  if (panel.accumulate) {
    HWY_UNROLL(8)
    for (Index row = 0; row < height; ++row) {
      HWY_UNROLL(4)
      for (Index v = 0; v < width; ++v) {
        const T* const from = c + (row * c_row) + (v * lanes<T>);
        sums[row][v] = sums[row][v] + (v + 1 < width ? load(from) : load(from, last));
      }
    }
  }
  finish_rows<T>(panel, first_row, sums, last);
  HWY_UNROLL(8)
  for (Index row = 0; row < height; ++row) {
    HWY_UNROLL(4)
    for (Index v = 0; v < width; ++v) {
      T* const to = c + (row * c_row) + (v * lanes<T>);
      v + 1 < width ? store(to, sums[row][v]) : store(to, sums[row][v], last);
    }
  }
}

/// Covers a panel with the tallest tiles that fit, at the narrowest width that holds its columns.
template <class T, Primitive primitive, Index width = widest_panel>
void multiply(const Panel& panel) {
  if constexpr (width > 1) {
    if (panel.columns <= (width - 1) * lanes<T>)
      return multiply<T, primitive, width - 1>(panel);  // NOLINT(*-void-value)
  }
  constexpr Index height = 2 * width <= widest_panel ? 8 : 6;
  const Index last = panel.columns - ((width - 1) * lanes<T>);
  Index row = 0;
  // Two tiles of four rows keep the units busier than one of six and one of two.
  const Index in_tall_tiles = panel.rows - (height == 6 && panel.rows % 6 == 2 ? 8 : 0);
  if constexpr (width == widest_panel) {
    for (; last == lanes<T> && row + height <= in_tall_tiles; row += height)
      multiply_rows<T, primitive, height, width>(panel, row, Whole{});
  }
  for (; row + height <= in_tall_tiles; row += height) multiply_rows<T, primitive, height, width>(panel, row, last);
  for (; row + 4 <= panel.rows; row += 4) multiply_rows<T, primitive, 4, width>(panel, row, last);
  if (row + 3 == panel.rows) return multiply_rows<T, primitive, 3, width>(panel, row, last);  // NOLINT(*-void-value)
  for (; row < panel.rows; ++row) multiply_rows<T, primitive, 1, width>(panel, row, last);
}

/// For a few rows, where transposing `b` would take longer than the product. Each sum runs in the lanes of a vector.
template <class T>
void multiply_along(const Panel& panel) {
  Panel part = panel;
  const Epilogue& how = panel.epilogue;
  for (Index column = 0; column < panel.columns; column += lanes<T>) {
    part.columns = filled<T>(panel.columns - column);
    if (how.bias != nullptr && !how.bias_by_row) part.epilogue.bias = how.bias + (column * bytes_of<T>);
    if (how.gate != nullptr) part.epilogue.gate = how.gate + (column * bytes_of<T>);
    for (Index row = 0; row < panel.rows; ++row) {
      const T* const a = as<T>(panel.a) + (row * panel.a_row);
      const T* const b = as<T>(panel.b) + (column * panel.b_row);
      Vec<T> dots[lanes<T>];
      HWY_UNROLL(16)
      for (Vec<T>& dot : dots) dot = splat<Vec<T>>(0);
      Index k = 0;
      for (; part.columns == lanes<T> && k + lanes<T> <= panel.depth; k += lanes<T>) {
        const Vec<T> left = load(a + k);
        HWY_UNROLL(16)
        for (Index i = 0; i < lanes<T>; ++i) dots[i] = hn::MulAdd(left, load(b + (i * panel.b_row) + k), dots[i]);
      }
      for (; k < panel.depth; k += lanes<T>) {
        const Index some = filled<T>(panel.depth - k);
        const Vec<T> left = load(a + k, some);
        HWY_UNROLL(16)
        for (Index i = 0; i < lanes<T>; ++i) {
          if (i < part.columns) dots[i] = hn::MulAdd(left, load(b + (i * panel.b_row) + k, some), dots[i]);
        }
      }
      T* const c = reinterpret_cast<T*>(panel.c) + (row * panel.c_row) + column;
      Vec<T> sums[1][1] = {{across_each<Primitive::add, T>(dots)}};
      if (panel.accumulate) sums[0][0] = sums[0][0] + load(c, part.columns);
      finish_rows<T>(part, row, sums, part.columns);
      store(c, sums[0][0], part.columns);
    }
  }
}
