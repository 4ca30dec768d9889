// Which kernels each element type gets.

constexpr std::size_t place_of(Primitive primitive) { return static_cast<std::size_t>(primitive); }

template <class T, Primitive... primitive>
constexpr void add_maps(ElementKernels& kernels) {
  ((kernels.tiles[place_of(primitive)] = map<primitive, T>), ...);
}

/// LibTorch has rules of its own for floating point that goes into a byte.
template <class To, class From>
constexpr TileKernel copier() {
  if constexpr (std::same_as<To, From>) {
    return copy<Lane<To>, false>;
  } else if constexpr (std::same_as<To, std::uint8_t>) {
    return nullptr;
  } else {
    return convert<To, From>;
  }
}

template <class T, class... Others>
constexpr ElementKernels kernels_for() {
  using enum Primitive;
  ElementKernels own{
      .bytes = bytes_of<T>, .lanes = lanes<T>, .panel = lanes<T> * widest_panel, .copy_from = {copier<T, Others>()...}};
  own.indexing[place_of(gather_rows)] = HWY_NAMESPACE::gather_rows<T>;
  own.indexing[place_of(gather_columns)] = HWY_NAMESPACE::gather_columns<T>;
  own.copy = copier<T, T>();
  if constexpr (std::same_as<T, bool>) add_maps<T, logical_and, logical_not, logical_or>(own);
  if constexpr (std::is_signed_v<T>) {
    add_maps<T, add, equal, less, less_equal, maximum, minimum, multiply, not_equal, select, subtract>(own);
    own.tiles[place_of(iota)] = HWY_NAMESPACE::iota<T>;
  }
  if constexpr (std::floating_point<T>) {
    add_maps<T, abs, cos, divide, elu, elu_backward, erf, exp, expm1, gelu, gelu_backward, greater_or_nan, hardswish,
             hardswish_backward, hypot, lerp, log, log1p, multiply_add, relu, sigmoid, sigmoid_backward, sign, silu,
             silu_backward, sin, sqrt, subtract_multiply, tanh, tanh_backward, threshold_backward>(own);
    own.tiles[place_of(reduce_sum)] = reduce<add, T>;
    own.tiles[place_of(reduce_max)] = reduce<maximum, T>;
    own.tiles[place_of(reduce_min)] = reduce<minimum, T>;
    own.tiles[place_of(update)] = HWY_NAMESPACE::update<T>;
    own.indexing[place_of(scatter_add_rows)] = HWY_NAMESPACE::scatter_add_rows<T>;
    own.indexing[place_of(scatter_add_columns)] = HWY_NAMESPACE::scatter_add_columns<T>;
    own.pack = HWY_NAMESPACE::copy<T, true>;
    own.sum_of_squares = sum_of_squares<T>;
    own.sum_blocks = sum_blocks<T>;
    own.products[place_of(matmul)] = HWY_NAMESPACE::multiply<T, matmul>;
    own.products[place_of(window_matmul)] = HWY_NAMESPACE::multiply<T, window_matmul>;
    own.products[place_of(window_channels)] = HWY_NAMESPACE::multiply<T, window_channels>;
    own.multiply_along = multiply_along<T>;
  }
  if constexpr (std::same_as<T, float>) {
    own.squares[place_of(winograd_input)] = map_squares<T, interpolation>;
    own.squares[place_of(winograd_filter)] = map_squares<T, evaluation>;
    own.squares[place_of(winograd_output)] = map_squares<T, evaluation_transposed>;
  }
  return own;
}

template <class... T>
constexpr std::array<ElementKernels, element_count> kernels_for_each(std::tuple<T...> /*all*/) {
  return {kernels_for<T, T...>()...};
}

inline const Kernels* kernels() {
  static const Kernels all{HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET),
                           kernels_for_each(Elements{}), draw_bernoulli};
  return &all;
}
