#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/named.hpp>
#include <fulmen/tensor/clip_algorithm.hpp>

namespace fulmen {

/// The trainer's clipping options.
struct Clipping {
  [[no_unique_address]] detail::NamedOnly named_only{};
  ClipAlgorithm algorithm = ClipAlgorithm::norm;  ///< What `limit` limits.
  double limit = 0;                               ///< Off at 0 or less.
};

namespace detail {

/// What brings gradients of this joint norm within the limit. It stays on the device, so nobody waits.
at::Tensor clipping_factor(const at::Tensor& norm, double limit);

void clip_by_norm(const std::vector<at::Tensor>& parameters, double limit);

void clip_by_value(const std::vector<at::Tensor>& parameters, double limit);

}  // namespace detail

/// Clips the gradients of `parameters`, as the trainer does by default. A tied parameter counts once.
void clip_gradients(const std::vector<at::Tensor>& parameters, const Clipping& clipping);

}  // namespace fulmen
