#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <utility>

#include <ATen/core/Tensor.h>

#include <fulmen/graph/ir/size.hpp>

namespace fulmen::detail::graph {

/// A size or a stride for each dimension. The passes copy them in hundreds of places, and inlining that would slow
/// every build.
struct Sizes : c10::SmallVector<Size, 4> {
  using Size = graph::Size;  // the base has a member of that name

  Sizes() = default;
  [[gnu::noinline]] explicit Sizes(c10::IntArrayRef numbers) : SmallVector(numbers.begin(), numbers.end()) {}
  [[gnu::noinline]] Sizes(std::size_t count, const Size& size) : SmallVector(count, size) {}
  [[gnu::noinline]] Sizes(std::initializer_list<Size> sizes) : SmallVector(sizes.begin(), sizes.end()) {}
  [[gnu::noinline]] Sizes(const Sizes&) = default;
  [[gnu::noinline]] Sizes& operator=(const Sizes&) = default;
  [[gnu::noinline]] ~Sizes() = default;

  /// The values in the present step.
  [[nodiscard]] c10::DimVector values() const {
    c10::DimVector all;
    for (const Size& size : *this) all.push_back(size.value());
    return all;
  }
  [[nodiscard]] bool have_values(c10::IntArrayRef given) const {
    return std::ranges::equal(*this, given, {}, &Size::value);
  }
  /// Whether the two are equal in every step. It leaves no guard.
  [[nodiscard]] bool are_same(const Sizes& other) const { return std::ranges::equal(*this, other, &Size::is_same); }
  [[nodiscard]] bool are_constant() const { return std::ranges::all_of(*this, &Size::is_constant); }

  [[gnu::noinline]] Size product(std::size_t first = 0, std::size_t last = none) const {
    Size all = 1;
    for (std::size_t d = first; d < std::min(last, size()); ++d) all = all * (*this)[d];
    return all;
  }

  /// Constants are compared first, since a difference in one needs no guard.
  [[gnu::noinline]] friend bool operator==(const Sizes& a, const Sizes& b) {
    const auto may_agree = [](const Size& x, const Size& y) { return !x.is_constant() || !y.is_constant() || x == y; };
    return std::ranges::equal(a, b, may_agree) && std::equal(a.begin(), a.end(), b.begin());
  }
};

/// Leaves guards that these sizes stay as they are.
inline void pin_sizes(c10::ArrayRef<Size> sizes) {
  for (const Size& size : sizes) static_cast<void>(size.pinned());
}

/// Dimensions, from the largest stride to the smallest.
using DimOrder = c10::SmallVector<std::size_t, 5>;

inline DimOrder row_major_order(std::size_t dims) {
  DimOrder order(dims);
  std::iota(order.begin(), order.end(), std::size_t{0});
  return order;
}

/// For images `[batch, channel, ...]`, in which a pixel's channels lie side by side.
inline DimOrder channels_last_order(std::size_t dims) {
  DimOrder order = row_major_order(dims);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

[[gnu::noinline]] inline Sizes dense_strides(const Sizes& sizes, const DimOrder& order) {
  Sizes strides(sizes.size(), 1);
  for (std::size_t i = order.size(); i-- > 1;)
    strides[order[i - 1]] = strides[order[i]] * std::max<Size>(sizes[order[i]], 1);
  return strides;
}

inline Sizes row_major_strides(const Sizes& sizes) { return dense_strides(sizes, row_major_order(sizes.size())); }

/// The shape to which two broadcast. It does not check that they do.
[[gnu::noinline]] inline Sizes broadcast_sizes(const Sizes& a, const Sizes& b) {
  Sizes wide = a.size() >= b.size() ? a : b;
  const Sizes& other = a.size() >= b.size() ? b : a;
  for (std::size_t d = 1; d <= other.size(); ++d) {
    Size& size = wide[wide.size() - d];
    const Size& given = other[other.size() - d];
    if (given != 1 && (size == 1 || (size == given && given.is_constant()))) size = given;
  }
  return wide;
}

/// A tensor, as a way to read a value. Views therefore need no operation.
struct View {
  std::size_t value = none;
  c10::ScalarType type = c10::kFloat;
  Sizes sizes{};
  Sizes strides{};
  Size offset = 0;
  bool wrapped_number = false;  ///< It stands for a C++ number, and so yields in type promotion.
  bool is_conjugate = false;    ///< It shows the conjugates of what its value holds,
  bool is_negative = false;     ///< or their negatives.

  /// With the sizes that a tensor has in the present step.
  [[gnu::noinline]] static View of(const at::Tensor& tensor, std::size_t value = none) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    return {value,
            tensor.scalar_type(),
            Sizes{impl.sizes_default()},
            Sizes{impl.strides_default()},
            impl.storage_offset_default(),
            impl.is_wrapped_number(),
            impl.is_conj(),
            impl.is_neg()};
  }

  friend bool operator==(const View&, const View&) = default;

  [[nodiscard]] bool defined() const { return value != none; }
  [[nodiscard]] bool is_constant() const {
    return sizes.are_constant() && strides.are_constant() && offset.is_constant();
  }
  [[nodiscard]] std::size_t dim() const { return sizes.size(); }
  [[nodiscard]] Size numel() const { return sizes.product(); }
  [[nodiscard]] bool is_empty() const { return std::ranges::find(sizes, Size{0}) != sizes.end(); }
  [[nodiscard]] Index item_bytes() const { return static_cast<Index>(c10::elementSize(type)); }
  /// A dimension that may be counted from the end, as one counted from the start.
  [[nodiscard]] std::size_t wrap(Index d) const {
    return static_cast<std::size_t>(d < 0 ? d + std::max<Index>(std::ssize(sizes), 1) : d);
  }

  /// The bytes from the start of its value to the end of its last element.
  [[gnu::noinline]] Size end() const {
    if (is_empty()) return 0;
    Size last = offset;
    for (std::size_t d = 0; d < dim(); ++d) {
      if (strides[d].value() > 0) last = last + ((sizes[d] - 1) * strides[d]);
    }
    return (last + 1) * item_bytes();
  }

  [[gnu::noinline]] DimOrder order() const {
    DimOrder dims = row_major_order(dim());
    for (auto* next = dims.begin(); next != dims.end(); ++next) {
      const auto lies_further_out = [&](std::size_t a, std::size_t b) { return strides[b] < strides[a]; };
      std::rotate(std::upper_bound(dims.begin(), next, *next, lies_further_out), next, next + 1);
    }
    return dims;
  }

  /// The dimension of more than one element that has the smallest stride.
  [[nodiscard]] std::size_t innermost() const {
    std::size_t inner = 0;
    for (const std::size_t d : order()) inner = sizes[d] > 1 ? d : inner;
    return inner;
  }

  [[gnu::noinline]] bool has_strides(const Sizes& others) const {
    for (std::size_t d = dim(); d-- > 0;) {
      if (sizes[d] != 1 && strides[d] != others[d]) return false;
    }
    return true;
  }
  [[nodiscard]] bool is_contiguous() const { return has_strides(row_major_strides(sizes)); }
  /// Whether its elements fill a stretch of memory, once each.
  [[nodiscard]] bool is_dense() const { return !is_empty() && has_strides(dense_strides(sizes, order())); }

  [[nodiscard]] bool is_broadcast() const {
    for (std::size_t d = 0; d < dim(); ++d) {
      if (strides[d].is_same(0) && sizes[d] != 1) return true;
    }
    return false;
  }
  [[nodiscard]] bool is_channels_last() const {
    return dim() > 2 && strides[1] == 1 && sizes[1] != 1 && sizes.product(2) != 1;
  }

  /// Whether the two show the same elements in the same places.
  [[nodiscard]] bool shows_same(const View& other) const {
    return value == other.value && type == other.type && sizes == other.sizes && offset == other.offset &&
           has_strides(other.strides);
  }

  [[gnu::noinline]] View restrided(const Sizes& new_sizes, const Sizes& new_strides) const {
    return {value, type, new_sizes, new_strides, offset, false, is_conjugate, is_negative};
  }

  /// The same elements in another shape. The view must be contiguous.
  [[nodiscard]] View reshaped(const Sizes& shape) const { return restrided(shape, row_major_strides(shape)); }

  /// The same elements in another shape, if strides can show that. Each stretch of the old dimensions that continue
  /// each other is cut up into some of the new ones.
  [[gnu::noinline]] std::optional<View> viewed_as(const Sizes& shape) const {
    if (is_contiguous()) return reshaped(shape);
    Sizes steps(shape.size(), 1);
    std::size_t next = shape.size();
    for (std::size_t d = dim(); d-- > 0;) {
      if (sizes[d] == 1) continue;
      const Size& stride = strides[d];
      Size length = sizes[d];
      while (d > 0 && (sizes[d - 1] == 1 || strides[d - 1] == stride * length)) length = length * sizes[--d];
      Size covered = 1;
      for (; next > 0 && covered != length; covered = covered * shape[next]) steps[--next] = stride * covered;
      if (covered != length) return std::nullopt;
    }
    return restrided(shape, steps);
  }

  /// Dimension `i` of the result is dimension `dims[i]` of this view.
  [[gnu::noinline]] View permuted(const DimOrder& dims) const {
    View result = restrided({}, {});
    for (const std::size_t d : dims) result.sizes.push_back(sizes[d]), result.strides.push_back(strides[d]);
    return result;
  }

  /// Reversed along a dimension. Only the primitives that say so can read a negative stride.
  [[nodiscard]] View mirrored(std::size_t d) const { return narrowed(d, sizes[d] - 1, sizes[d], -1); }

  [[gnu::noinline]] View expanded(const Sizes& shape) const {
    Sizes wide(shape.size(), 0);
    for (std::size_t d = 1; d <= std::min(dim(), shape.size()); ++d) {
      if (sizes[dim() - d] != 1) wide[shape.size() - d] = strides[dim() - d];
    }
    return restrided(shape, wide);
  }

  [[gnu::noinline]] View transposed(Index first = -2, Index second = -1) const {
    View result = *this;
    std::swap(result.sizes[wrap(first)], result.sizes[wrap(second)]);
    std::swap(result.strides[wrap(first)], result.strides[wrap(second)]);
    return result;
  }

  [[gnu::noinline]] View narrowed(std::size_t d, const Size& first, const Size& count, const Size& step = 1) const {
    View result = *this;
    result.offset = offset + (first * strides[d]);
    result.sizes[d] = count;
    result.strides[d] = strides[d] * step;
    return result;
  }

  [[gnu::noinline]] View unsqueezed(std::size_t d) const {
    View result = *this;
    result.sizes.insert(result.sizes.begin() + d, Size{1});
    result.strides.insert(result.strides.begin() + d, Size{1});
    return result;
  }

  /// Without a dimension, which leaves the first element along it.
  [[gnu::noinline]] View without(std::size_t d) const {
    View result = *this;
    result.sizes.erase(result.sizes.begin() + d);
    result.strides.erase(result.strides.begin() + d);
    return result;
  }

  /// Gives a tensor the sizes, strides and offset that this has in the present step.
  [[gnu::noinline]] void shape(c10::TensorImpl& tensor) const {
    tensor.set_sizes_and_strides(c10::IntArrayRef{sizes.values()}, c10::IntArrayRef{strides.values()}, offset.value());
  }

  /// A tensor with this layout in `storage`.
  [[gnu::noinline]] at::Tensor over(c10::Storage storage) const {
    const c10::DispatchKey key = c10::computeDispatchKey(type, c10::kStrided, storage.device());
    at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet{key},
                                                                 c10::scalarTypeToTypeMeta(type));
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    shape(impl);
    if (wrapped_number) impl.set_wrapped_number(true);
    if (is_conjugate) impl._set_conj(true);
    if (is_negative) impl._set_neg(true);
    return tensor;
  }
};

/// A storage for memory that belongs to someone else.
inline c10::Storage borrowed_storage(const void* data, Index bytes, c10::Device device) {
  return {c10::Storage::use_byte_size_t{}, static_cast<std::size_t>(bytes),
          c10::DataPtr{const_cast<void*>(data), device}};
}

}  // namespace fulmen::detail::graph
