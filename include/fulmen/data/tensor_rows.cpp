#include <algorithm>
#include <cstddef>
#include <cstring>
#include <iterator>

#include <ATen/ops/from_blob.h>

#include <fulmen/data/tensor_rows.hpp>
#include <fulmen/tensor/device.hpp>

namespace fulmen::detail {

namespace {

/// Whether the rows are plain bytes on the host, and too few for `index_select` to share among threads.
bool is_small_plain_gather(const at::Tensor& tensor, std::span<const std::int64_t> rows) {
  constexpr std::int64_t most_elements = 32768;
  if (!tensor.is_cpu() || tensor.layout() != c10::kStrided || !tensor.is_contiguous() || tensor.requires_grad() ||
      tensor.is_quantized() || tensor.is_conj() || tensor.is_neg() || tensor.numel() == 0) {
    return false;
  }
  const std::int64_t length = tensor.size(0);
  return tensor.numel() / length * std::ssize(rows) <= most_elements &&
         std::ranges::all_of(rows, [&](std::int64_t row) { return row >= 0 && row < length; });
}

}  // namespace

at::Tensor rows_like(const at::Tensor& tensor, std::int64_t rows) {
  c10::DimVector sizes{tensor.sizes()};
  sizes[0] = rows;
  return at::detail::empty_cpu(sizes, tensor.scalar_type());
}

at::Tensor gather_rows(const at::Tensor& tensor, std::span<std::int64_t> rows) {
  if (!is_small_plain_gather(tensor, rows)) {
    return tensor.index_select(0, upload(at::from_blob(rows.data(), {std::ssize(rows)}, at::kLong), tensor.device()));
  }
  at::Tensor gathered = rows_like(tensor, std::ssize(rows));
  const std::size_t bytes = tensor.nbytes() / static_cast<std::size_t>(tensor.size(0));
  const auto* from = static_cast<const std::byte*>(tensor.const_data_ptr());
  auto* to = static_cast<std::byte*>(gathered.mutable_data_ptr());
  for (const std::int64_t row : rows)
    __builtin_prefetch(from + (static_cast<std::size_t>(row) * bytes));  // all at once
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::memcpy(to + (i * bytes), from + (static_cast<std::size_t>(rows[i]) * bytes), bytes);
  }
  return gathered;
}

}  // namespace fulmen::detail
