#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <ATen/core/Tensor.h>

#include <fulmen/base/text.hpp>

namespace fulmen {

/// The ranks could not meet, or another rank failed.
class DistributedError : public std::runtime_error {
 public:
  explicit DistributedError(std::string_view message, std::optional<int> rank = {})
      : std::runtime_error{detail::printable(message)}, rank_{rank} {}

  /// The rank at fault, if it is known.
  [[nodiscard]] std::optional<int> rank() const noexcept { return rank_; }

 private:
  std::optional<int> rank_;
};

/// How a communicator combines the ranks' values.
enum class ReduceOp : std::uint8_t { sum, min, max };

/// Carries tensors between the processes of a job. Every rank makes the same calls in the same order, with contiguous
/// tensors of one shape and type: uint8, int64, float32 or float64. `all_reduce` and `broadcast`
/// work in place, and `all_gather` stacks the ranks' tensors along a new first dimension.
///
/// These members are optional:
/// - `local_rank()`: the rank among the processes of this machine.
/// - `device_index()`: a `std::optional<int>` with the one GPU that it serves.
/// - `start_sum(tensor)` and `finish_sums()`: an `all_reduce` that runs while backward goes on.
/// - `start_sum_on(tensor, rank)`: the same, where only that rank needs the sum. The others' tensors may be spoiled.
/// - `abandon(reason)`: this rank has failed, so the others must stop waiting for it. It does not throw.
template <class T>
concept Communicator = requires(T& communicator, const at::Tensor& tensor, ReduceOp op, int source_rank) {
  { std::as_const(communicator).rank() } -> std::convertible_to<int>;
  { std::as_const(communicator).size() } -> std::convertible_to<int>;
  communicator.all_reduce(tensor, op);
  communicator.broadcast(tensor, source_rank);
  { communicator.all_gather(tensor) } -> std::same_as<at::Tensor>;
  communicator.barrier();
};

namespace detail {

template <class T>
concept SumsInBackground = requires(T& communicator, const at::Tensor& tensor) {
  communicator.start_sum(tensor);
  communicator.finish_sums();
};

/// Begins a sum in the background or, if the communicator cannot, makes it at once.
template <Communicator C>
void start_sum(C& communicator, const at::Tensor& tensor) {
  if constexpr (SumsInBackground<C>) {
    communicator.start_sum(tensor);
  } else {
    communicator.all_reduce(tensor, ReduceOp::sum);
  }
}

}  // namespace detail
}  // namespace fulmen
