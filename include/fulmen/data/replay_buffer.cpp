#include <cstring>

#include <fulmen/data/replay_buffer.hpp>

namespace fulmen::detail {

RowCopier::RowCopier(const at::Tensor& to, const at::Tensor& from)
    : to_{static_cast<std::byte*>(to.mutable_data_ptr())},
      from_{static_cast<const std::byte*>(from.const_data_ptr())},
      bytes_{c10::multiply_integers(to.sizes().slice(1)) * to.element_size()} {}

void RowCopier::operator()(std::int64_t to, std::int64_t from, std::int64_t rows) const {
  if (rows * bytes_ > 0)
    std::memcpy(to_ + (to * bytes_), from_ + (from * bytes_), static_cast<std::size_t>(rows * bytes_));
}

void require_like_rows(const at::Tensor& kept, const at::Tensor& given) {
  if (kept.sizes().slice(1) == given.sizes().slice(1) && kept.dtype() == given.dtype()) return;
  misconfigured("[ReplayBuffer] it keeps rows of {} {}, but was given {} {}. Push batches of one form.",
                c10::toString(kept.scalar_type()), c10::str(kept.sizes().slice(1)), c10::toString(given.scalar_type()),
                c10::str(given.sizes().slice(1)));
}

}  // namespace fulmen::detail
