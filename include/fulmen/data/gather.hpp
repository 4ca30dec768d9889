#pragma once

#include <cstdint>
#include <span>

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

namespace fulmen::detail {

/// An uninitialized tensor on the host with rows like this one's.
at::Tensor rows_like(const at::Tensor& tensor, std::int64_t rows);

/// A copy of some rows of a tensor. `index_select` would take a tenth of a small network's replayed step.
at::Tensor gather_rows(const at::Tensor& tensor, std::span<std::int64_t> rows);

}  // namespace fulmen::detail
