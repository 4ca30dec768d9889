#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/StringUtil.h>
#include <c10/util/accumulate.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/data/gather.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/batch_structure.hpp>

namespace fulmen::detail {

/// Between contiguous tensors on the host. An operation would be slower, and a recorded step would put it off until
/// after the lock is gone.
class RowCopier {
 public:
  RowCopier(const at::Tensor& to, const at::Tensor& from);

  void operator()(std::int64_t to, std::int64_t from, std::int64_t rows = 1) const;

 private:
  std::byte* to_;
  const std::byte* from_;
  std::int64_t bytes_;
};

/// The rows that all of a batch's tensors have.
std::int64_t rows_to_keep(const auto& batch) {
  const std::optional<std::int64_t> rows = batch_size(batch);
  for_each_tensor(batch, [&](const at::Tensor& tensor) {
    if (tensor.dim() > 0 && tensor.size(0) == rows && tensor.layout() == c10::kStrided && !tensor.is_quantized())
      return;
    misconfigured(
        "[ReplayBuffer] each tensor must be dense, with the batch's rows as its first dimension, but one has shape {}. "
        "For a single row, use unsqueeze(0).",
        c10::str(tensor.sizes()));
  });
  if (!rows) misconfigured("[ReplayBuffer] the batch holds no tensor. Push tensors whose first dimension is the rows.");
  return *rows;
}

void require_like_rows(const at::Tensor& kept, const at::Tensor& given);

/// The newest rows of some batches. Row 0 is the oldest.
template <class Batch>
class ReplayRing {
 public:
  explicit ReplayRing(std::int64_t capacity) : capacity_{capacity} {}

  [[nodiscard]] std::int64_t size() const { return size_; }

  /// The batch's tensors are contiguous and on the host.
  void push(const Batch& batch) {
    const std::int64_t given = rows_to_keep(batch);
    if (!rows_) rows_ = map_tensors(batch, [&](const at::Tensor& tensor) { return rows_like(tensor, capacity_); });
    if (!for_each_pair(*rows_, batch, require_like_rows)) {
      misconfigured("[ReplayBuffer] this batch holds other tensors than the first one did. Push batches of one form.");
    }
    const std::int64_t count = std::min(given, capacity_);
    const std::int64_t end = (oldest_ + size_) % capacity_;
    const std::int64_t before_wrap = std::min(count, capacity_ - end);
    for_each_pair(*rows_, batch, [&](const at::Tensor& kept, const at::Tensor& tensor) {
      const RowCopier copy{kept, tensor};
      copy(end, given - count, before_wrap);
      copy(0, given - count + before_wrap, count - before_wrap);
    });
    oldest_ = (oldest_ + std::max<std::int64_t>(size_ + count - capacity_, 0)) % capacity_;
    size_ = std::min(size_ + count, capacity_);
  }

  /// A copy of these rows, of which there must be some.
  [[nodiscard]] Batch take(std::vector<std::int64_t> rows) const {
    for (std::int64_t& row : rows) row += row < capacity_ - oldest_ ? oldest_ : oldest_ - capacity_;
    return map_tensors(rows_.value(), [&](const at::Tensor& kept) {
      at::Tensor taken = rows_like(kept, std::ssize(rows));
      const RowCopier copy{taken, kept};
      for (std::int64_t i = 0; const std::int64_t row : rows) copy(i++, row);
      return taken;
    });
  }

 private:
  std::int64_t capacity_;
  std::optional<Batch> rows_;
  std::int64_t oldest_ = 0;
  std::int64_t size_ = 0;
};

}  // namespace fulmen::detail
