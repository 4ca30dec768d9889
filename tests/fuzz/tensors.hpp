#pragma once

#include <cstddef>
#include <cstdint>

#include <ATen/core/Tensor.h>

#include "fuzz/target.hpp"

namespace fuzz {

/// LibTorch is not instrumented, so a tensor that reaches past its memory must be found by arithmetic.
inline void require_sound(const at::Tensor& tensor, std::size_t file_size) {
  if (tensor.is_sparse()) {
    require_sound(tensor._indices(), file_size);
    require_sound(tensor._values(), file_size);
    for (std::int64_t dim = 0; dim < tensor.sparse_dim() && tensor._nnz() > 0; ++dim) {
      const at::Tensor indices = tensor._indices()[dim];
      require(indices.min().item<std::int64_t>() >= 0 && indices.max().item<std::int64_t>() < tensor.size(dim),
              "a sparse tensor's indices lie within its shape");
    }
    return;
  }
  require(tensor.storage().nbytes() <= file_size, "a tensor takes no more memory than the file has bytes");
  if (tensor.numel() == 0) return;
  auto last = static_cast<double>(tensor.storage_offset());  // a double cannot wrap around
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    last += static_cast<double>(tensor.size(dim) - 1) * static_cast<double>(tensor.stride(dim));
  }
  require((last + 1) * static_cast<double>(tensor.element_size()) <= static_cast<double>(tensor.storage().nbytes()),
          "a tensor lies within its storage");
}

}  // namespace fuzz
