#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/view_as_real.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/comm/communicator.hpp>
#include <fulmen/tensor/state.hpp>

// What a strategy offers, built from the little that a communicator promises.

namespace fulmen::detail {

/// A `State` as bytes, preceded by their count. The head has a fixed size; a longer message needs a second collective.
class Envelope {
 public:
  static constexpr std::size_t head_size = 1024;

  explicit Envelope(const State& state);

  /// The bytes from `begin` to `end`, padded with zeros.
  [[nodiscard]] at::Tensor part(std::size_t begin, std::size_t end) const;

  static std::size_t length(const at::Tensor& head);

  static State open(const at::Tensor& head, const at::Tensor& tail);

 private:
  std::string bytes_;
};

template <Communicator C>
State broadcast_state(C& communicator, const State& state, int source_rank) {
  OptionChecks{"broadcast"}.within("source_rank", source_rank, 0, communicator.size() - 1);
  const bool sends = communicator.rank() == source_rank;
  const Envelope envelope{sends ? state : State{}};
  const at::Tensor head = envelope.part(0, Envelope::head_size);
  communicator.broadcast(head, source_rank);
  at::Tensor tail;
  if (const std::size_t length = Envelope::length(head); length > Envelope::head_size) {
    tail = envelope.part(Envelope::head_size, length);
    communicator.broadcast(tail, source_rank);
  }
  return Envelope::open(head, tail);
}

/// Every rank's state, in the order of the ranks. They may differ in every way.
template <Communicator C>
std::vector<State> all_gather_states(C& communicator, const State& state) {
  const Envelope envelope{state};
  const std::vector<at::Tensor> heads = communicator.all_gather(envelope.part(0, Envelope::head_size)).unbind();
  std::size_t longest = 0;
  for (const at::Tensor& head : heads) longest = std::max(longest, Envelope::length(head));
  std::vector<at::Tensor> tails(heads.size());
  if (longest > Envelope::head_size) {
    tails = communicator.all_gather(envelope.part(Envelope::head_size, longest)).unbind();
  }
  std::vector<State> states;
  states.reserve(heads.size());
  for (const auto& [head, tail] : ranges::views::zip(heads, tails)) states.push_back(Envelope::open(head, tail));
  return states;
}

/// The type in which values of `type` are summed: one that every communicator takes, and no narrower.
at::ScalarType wire_type(at::ScalarType type);

/// The wire type of a tensor, on its device.
at::TensorOptions wire_options(const at::Tensor& tensor);

/// The elements that a tensor takes in its wire type, where a complex number is two.
inline std::int64_t wire_size(const at::Tensor& tensor) { return tensor.numel() * (tensor.is_complex() ? 2 : 1); }

/// A new tensor, in the wire type. The argument may have any strides.
template <Communicator C>
at::Tensor all_reduced(C& communicator, const at::Tensor& tensor, ReduceOp op) {
  if (tensor.is_complex()) misconfigured("[reduce] the tensor must be real. Pass torch::view_as_real(tensor).");
  at::Tensor result =
      tensor.detach().to(wire_type(tensor.scalar_type()), false, /*copy=*/true, at::MemoryFormat::Contiguous);
  communicator.all_reduce(result, op);
  return result;
}

}  // namespace fulmen::detail
