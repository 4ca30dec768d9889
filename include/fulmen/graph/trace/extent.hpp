#pragma once

#include <cstddef>
#include <functional>

#include <ATen/core/Tensor.h>

#include <fulmen/graph/ir/index.hpp>

namespace fulmen::detail::graph {

/// Whether a tensor's elements lie in memory where its strides say.
inline bool is_strided(const at::Tensor& tensor) {
  return tensor.layout() == c10::kStrided && tensor.has_storage() && !tensor.is_nested() && !tensor.is_quantized() &&
         !tensor.is_meta() && !tensor._is_zerotensor();
}

/// Whether memory, sizes, strides and type say all there is to say about a tensor.
inline bool is_plain(const at::Tensor& tensor) { return is_strided(tensor) && !tensor.is_conj() && !tensor.is_neg(); }

/// The memory from a tensor's first element to its last.
struct Extent {
  const std::byte* data = nullptr;
  Index bytes = 0;

  static Extent of(const at::Tensor& tensor) {
    Index elements = tensor.numel() == 0 ? 0 : 1;
    const c10::IntArrayRef sizes = tensor.sizes();
    const c10::IntArrayRef strides = tensor.strides();
    for (std::size_t d = 0; elements > 0 && d < sizes.size(); ++d) elements += (sizes[d] - 1) * strides[d];
    return {static_cast<const std::byte*>(tensor.const_data_ptr()), elements * tensor.element_size()};
  }

  [[nodiscard]] bool overlaps(const Extent& other) const {
    return std::less{}(data, other.data + other.bytes) && std::less{}(other.data, data + bytes);
  }
};

}  // namespace fulmen::detail::graph
