#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen::detail {

/// The number of rows that every tensor of `data` must have.
template <class Batch>
std::int64_t common_rows(std::string_view owner, const Batch& data) {
  const std::int64_t rows = batch_size(data).value_or(-1);
  if (rows < 0) misconfigured("[{}] the data holds no tensor with rows. Pass at least one.", owner);
  for_each_tensor(data, [&](const at::Tensor& tensor) {
    if (tensor.dim() > 0 && tensor.size(0) == rows) return;
    misconfigured("[{}] all tensors must have equally many rows, got {} and {}.", owner, rows,
                  tensor.dim() > 0 ? fmt::to_string(tensor.size(0)) : "a scalar");
  });
  return rows;
}

/// An uninitialized tensor on the host with rows like this one's.
at::Tensor rows_like(const at::Tensor& tensor, std::int64_t rows);

/// A copy of some rows of a tensor. `index_select` would take a tenth of a small network's replayed step.
at::Tensor gather_rows(const at::Tensor& tensor, std::span<std::int64_t> rows);

}  // namespace fulmen::detail
