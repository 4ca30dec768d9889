#pragma once

// Counting references takes an atomic instruction each time, which would be the largest single cost of following a
// call.

#include <ATen/core/Tensor.h>

namespace fulmen::detail::graph {

/// The same tensor, with a reference that is not counted. It must be released, not destroyed.
inline at::Tensor uncounted(const at::Tensor& tensor) {
  return c10::MaybeOwnedTraits<at::Tensor>::createBorrow(tensor);
}

/// A tensor that someone else keeps alive.
class BorrowedTensor : public at::Tensor {
 public:
  explicit BorrowedTensor(const at::Tensor& tensor) : at::Tensor{uncounted(tensor)} {}
  BorrowedTensor(BorrowedTensor&&) noexcept = default;
  BorrowedTensor& operator=(BorrowedTensor&&) = delete;
  ~BorrowedTensor() { unsafeReleaseTensorImpl(); }
};

}  // namespace fulmen::detail::graph
