// Vectors of each element type, and how they go to and from memory. Truth values are bytes there, and masks here.

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Lane = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
template <class T>
using Tag = hn::ScalableTag<Lane<T>>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

template <class T>
inline constexpr auto lanes = static_cast<Index>(hn::MaxLanes(Tag<T>{}));
template <class T>
inline constexpr Index bytes_of = sizeof(T);

/// A number in each lane of a vector like `V`.
template <class V>
HWY_INLINE V splat(double number) {
  return hn::Set(hn::DFromV<V>{}, static_cast<hn::TFromV<V>>(number));
}

/// Stands for the count of a whole vector, which needs no test.
struct Whole {};

// Elsewhere a part of a vector takes many instructions, which are better not repeated in each kernel.
template <class D>
inline constexpr bool has_masked_moves =
    HWY_ARCH_X86 && !HWY_IS_ASAN && (HWY_TARGET <= HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(hn::TFromD<D>) >= 4));

template <class D>
HWY_NOINLINE hn::Vec<D> load_apart(const hn::TFromD<D>* from, Index count) {
  return hn::LoadN(D{}, from, static_cast<std::size_t>(count));
}

template <class V>
HWY_NOINLINE void store_apart(hn::TFromV<V>* to, V value, Index count) {
  hn::StoreN(value, hn::DFromV<V>{}, to, static_cast<std::size_t>(count));
}

/// For fewer lanes than the vector has. A masked store is slow on AMD's processors, or holds up the next row's load.
template <class V>
HWY_INLINE void store_in_halves(hn::TFromV<V>* to, V value, Index count) {
  if constexpr (constexpr auto lanes = static_cast<Index>(hn::MaxLanes(hn::DFromV<V>{})); lanes > 1) {
    const hn::Half<hn::DFromV<V>> half;
    const bool fills_half = (count & (lanes / 2)) != 0;
    if (fills_half) hn::StoreU(hn::LowerHalf(half, value), half, to);
    store_in_halves(fills_half ? to + (lanes / 2) : to,
                    fills_half ? hn::UpperHalf(half, value) : hn::LowerHalf(half, value), count);
  }
}

/// It touches no memory beyond `count` elements, which are at most a vector's. The other lanes are 0.
template <class D, class Count>
HWY_INLINE hn::Vec<D> load_lanes(D tag, const hn::TFromD<D>* from, [[maybe_unused]] Count count) {
  if constexpr (std::same_as<Count, Whole>) {
    return hn::LoadU(tag, from);
  } else if constexpr (has_masked_moves<D>) {
    return hn::MaskedLoad(hn::FirstN(tag, static_cast<std::size_t>(count)), tag, from);
  } else {
    return static_cast<std::size_t>(count) == hn::MaxLanes(tag) ? hn::LoadU(tag, from) : load_apart<D>(from, count);
  }
}

template <class T, class Count = Whole>
HWY_INLINE Vec<T> load(const T* from, Count count = {}) {
  return load_lanes(Tag<T>{}, from, count);
}

template <class V, class Count = Whole>
HWY_INLINE void store(hn::TFromV<V>* to, V value, [[maybe_unused]] Count count = {}) {
  const hn::DFromV<V> tag;
  if constexpr (std::same_as<Count, Whole>) {  // NOLINT(bugprone-branch-clone)
    hn::StoreU(value, tag, to);
  } else if (static_cast<std::size_t>(count) == hn::MaxLanes(tag)) {
    hn::StoreU(value, tag, to);
  } else if constexpr (has_masked_moves<hn::DFromV<V>>) {
    store_in_halves(to, value, count);
  } else {
    store_apart(to, value, count);
  }
}

/// As many bytes as a vector of `T` has lanes, each widened to the size of a `T`.
template <class T, class Count>
HWY_INLINE auto load_widened(const std::uint8_t* from, Count count) {
  const auto bytes = load_lanes(hn::Rebind<std::uint8_t, Tag<T>>{}, from, count);
  if constexpr (sizeof(T) == 1) {
    return bytes;
  } else {
    return hn::PromoteTo(hn::RebindToUnsigned<Tag<T>>{}, bytes);
  }
}

/// An operand of a kernel that computes in `T`.
template <class T, class Element, class Count>
HWY_INLINE auto load_operand(const Lane<Element>* from, Count count) {
  if constexpr (std::same_as<Element, bool>) {
    const auto wide = load_widened<T>(from, count);
    return hn::RebindMask(Tag<T>{}, hn::Ne(wide, hn::Zero(hn::RebindToUnsigned<Tag<T>>{})));
  } else {
    return load(from, count);
  }
}

template <class T, class Element, class Value, class Count>
HWY_INLINE void store_result(Lane<Element>* to, Value value, Count count) {
  if constexpr (std::same_as<Element, bool>) {
    const hn::RebindToUnsigned<Tag<T>> wide;
    const auto ones = hn::IfThenElseZero(hn::RebindMask(wide, value), hn::Set(wide, 1));
    if constexpr (sizeof(T) == 1) {
      store(to, ones, count);
    } else {
      store(to, hn::TruncateTo(hn::Rebind<std::uint8_t, Tag<T>>{}, ones), count);
    }
  } else {
    store(to, value, count);
  }
}

/// How many lanes hold one of `count` remaining elements.
template <class T>
HWY_INLINE Index filled(Index count) {
  return count < lanes<T> ? count : lanes<T>;
}
