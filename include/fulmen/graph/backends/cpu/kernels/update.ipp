// The updates of SGD, Adam and AdamW, for the part of a parameter whose gradient is the tile's operand. In place of
// a result the tile has the start of the whole gradient.

/// An update in the parameter's own type.
template <class T>
struct TypedUpdate {
  T *parameter, *first, *second, *largest_second;
  bool nesterov, has_penalty, clips;
  Vec<T> clip, sign, penalty, shrink, rate, keep_first, take_first, keep_second, take_second, root_correction, eps;

  static HWY_INLINE TypedUpdate of(const Update& how) {
    using V = Vec<T>;
    return {static_cast<T*>(how.parameter),
            static_cast<T*>(how.state[0]),
            static_cast<T*>(how.state[1]),
            static_cast<T*>(how.state[2]),
            how.nesterov,
            how.penalty != 0,
            how.clip != 1,
            splat<V>(how.clip),
            splat<V>(how.sign),
            splat<V>(how.penalty),
            splat<V>(how.shrink),
            splat<V>(how.rate),
            splat<V>(how.keep[0]),
            splat<V>(how.take[0]),
            splat<V>(how.keep[1]),
            splat<V>(how.take[1]),
            splat<V>(how.root_correction),
            splat<V>(how.eps)};
  }

  template <Update::Rule rule, class Count>
  HWY_INLINE void apply_at(T* gradients, Index at, Count count) const {
    const Vec<T> weight = load(parameter + at, count);
    Vec<T> gradient = load(gradients + at, count);
    if (clips) store(gradients + at, gradient = gradient * clip, count);
    gradient = gradient * sign;
    if (has_penalty) gradient = hn::MulAdd(weight, penalty, gradient);
    Vec<T> direction = gradient;
    if (rule == Update::Rule::adam || first != nullptr) {
      direction = hn::MulAdd(load(first + at, count), keep_first, gradient * take_first);
      store(first + at, direction, count);
    }
    if constexpr (rule == Update::Rule::adam) {
      Vec<T> square = hn::MulAdd(gradient * take_second, gradient, load(second + at, count) * keep_second);
      store(second + at, square, count);
      if (largest_second != nullptr) {
        square = apply<Primitive::maximum>(square, load(largest_second + at, count));
        store(largest_second + at, square, count);
      }
      direction = direction / hn::MulAdd(hn::Sqrt(square), root_correction, eps);
    } else if (nesterov) {
      direction = hn::MulAdd(direction, keep_first, gradient);
    }
    store(parameter + at, hn::NegMulAdd(direction, rate, weight * shrink), count);
  }
};

template <Update::Rule rule, class T>
HWY_INLINE void update_rows(const Tile tile) {
  const auto how = TypedUpdate<T>::of(*tile.update);
  T* const gradients = tile.operands[0].line<T>(0);
  for (Index row = 0; row < tile.rows; ++row) {
    Index at = tile.operands[1].line<T>(row) - gradients;
    Index left = tile.columns;
    for (; left >= lanes<T>; left -= lanes<T>, at += lanes<T>) how.template apply_at<rule>(gradients, at, Whole{});
    if (left > 0) how.template apply_at<rule>(gradients, at, left);
  }
}

/// Sets `is_spoiled` if a gradient's square would not be finite. It compares bits: without their signs, NaN and
/// infinity are the largest numbers as integers too.
template <class T>
HWY_INLINE void check_rows(const Tile tile) {
  const hn::RebindToSigned<Tag<T>> integers;
  auto largest = hn::Zero(integers);
  for (Index row = 0; row < tile.rows; ++row) {
    const T* from = tile.operands[1].line<T>(row);
    Index left = tile.columns;
    for (; left >= lanes<T>; left -= lanes<T>, from += lanes<T>)
      largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(load(from))));
    if (left > 0) largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(load(from, left))));
  }
  if (!hn::AllTrue(integers, largest < hn::BitCast(integers, splat<Vec<T>>(sizeof(T) == 4 ? 0x1p64 : 0x1p512))))
    std::atomic_ref{tile.update->is_spoiled}.store(true, std::memory_order_relaxed);
}

template <class T>
double sum_of_squares(const std::byte* data, Index count) {
  constexpr Index chains = 4;
  const T* const from = reinterpret_cast<const T*>(data);
  double total = 0;
  for (Index at = 0; at < count;) {
    const auto zero = splat<Vec<T>>(0);
    Vec<T> sums[chains] = {zero, zero, zero, zero};
    for (const Index end = std::min(count, at + (32 * chains * lanes<T>)); at < end;) {
      HWY_UNROLL(4)
      for (Vec<T>& sum : sums) {
        const Index some = filled<T>(end - at);
        const Vec<T> x = load(from + at, some);
        sum = hn::MulAdd(x, x, sum);
        at += some;
      }
    }
    total += across_lanes<Primitive::add>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return total;
}

template <class T>
void update(const Tile& tile) {
  if (tile.update->rule == Update::Rule::check) check_rows<T>(tile);
  if (tile.update->rule == Update::Rule::sgd) update_rows<Update::Rule::sgd, T>(tile);
  if (tile.update->rule == Update::Rule::adam) update_rows<Update::Rule::adam, T>(tile);
}
