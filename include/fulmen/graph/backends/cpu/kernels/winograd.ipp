// The transforms of Winograd's method. Each applies a matrix down a square and then across it.

template <std::size_t rows, std::size_t columns>
using Coefficients = std::array<std::array<double, columns>, rows>;

/// The points of interpolation, besides infinity. They magnify rounding errors 3.4 times, where the usual 0, 1, -1 and
/// 2 do so 11 times.
inline constexpr std::array points{0.375, -0.375, 1.25, -1.25};

/// The values of a quadratic at the points.
inline constexpr auto evaluation = [] {
  Coefficients<5, 3> matrix{};
  for (std::size_t i = 0; i < 4; ++i) matrix[i] = {1, points[i], points[i] * points[i]};
  matrix[4][2] = 1;
  return matrix;
}();

inline constexpr auto evaluation_transposed = [] {
  Coefficients<3, 5> matrix{};
  for (std::size_t i = 0; i < 15; ++i) matrix[i % 3][i / 3] = evaluation[i / 3][i % 3];
  return matrix;
}();

/// Each row is the quartic that is 1 at one point and 0 at the others.
inline constexpr auto interpolation = [] {
  Coefficients<5, 5> matrix{};
  for (std::size_t i = 0; i < 5; ++i) {
    matrix[i][0] = 1;
    for (std::size_t other = 0; other < 4; ++other) {
      const double divisor = i < 4 ? points[i] - points[other] : 1;
      for (std::size_t k = 5; other != i && k-- > 0;)
        matrix[i][k] = ((k > 0 ? matrix[i][k - 1] : 0) - (matrix[i][k] * points[other])) / divisor;
    }
  }
  return matrix;
}();

/// One row of a matrix times `x`. Its zeros and ones cost nothing.
template <const auto& matrix, std::size_t row, std::size_t column = 0, class V, std::size_t count, class... Sum>
HWY_INLINE V combination(const V (&x)[count], Sum... sum) {
  if constexpr (column == count) {
    return (sum, ...);
  } else if constexpr (constexpr double factor = matrix[row][column]; factor == 0) {
    return combination<matrix, row, column + 1>(x, sum...);
  } else if constexpr (sizeof...(Sum) == 0) {
    return combination<matrix, row, column + 1>(x, factor == 1 ? x[column] : x[column] * splat<V>(factor));
  } else if constexpr (factor == 1 || factor == -1) {
    return combination<matrix, row, column + 1>(x, (factor == 1 ? sum + x[column] : sum - x[column])...);
  } else {
    return combination<matrix, row, column + 1>(x, hn::MulAdd(x[column], splat<V>(factor), sum)...);
  }
}

template <class T, const auto& matrix, class Count, std::size_t... row>
HWY_INLINE void map_square(const Squares& out, const Squares& in, Index at, Count count,
                           std::index_sequence<row...> /*all*/) {
  constexpr auto side = static_cast<Index>(matrix[0].size());
  Vec<T> halfway[sizeof...(row)][side];
  HWY_UNROLL(5)
  for (Index x = 0; x < side; ++x) {
    Vec<T> column[side];
    HWY_UNROLL(5)
    for (Index y = 0; y < side; ++y) column[y] = load(as<T>(in.data + (y * in.down) + (x * in.across)) + at, count);
    ((halfway[row][x] = combination<matrix, row>(column)), ...);
  }
  HWY_UNROLL(5)
  for (Index y = 0; y < Index{sizeof...(row)}; ++y) {
    const Strided line{out.data + (y * out.down), out.across};
    (store(line.line<T>(row) + at, combination<matrix, row>(halfway[y]), count), ...);
  }
}

template <class T, const auto& matrix>
void map_squares(Squares out, Squares in, Index count, Index channels) {
  constexpr std::make_index_sequence<matrix.size()> rows;
  for (; count > 0; --count, out.data += out.next, in.data += in.next) {
    Index at = 0;
    for (; at + lanes<T> <= channels; at += lanes<T>) map_square<T, matrix>(out, in, at, Whole{}, rows);
    if (at < channels) map_square<T, matrix>(out, in, at, channels - at, rows);
  }
}
