#pragma once

#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/named.hpp>

namespace fulmen {

/// The arguments of `Tensor::backward`.
struct BackwardOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool create_graph = false;           ///< Records the backward pass, for higher derivatives.
  at::Tensor gradient{};               ///< Of the loss, if that is no scalar.
  std::vector<at::Tensor> inputs{};    ///< Accumulates into these alone.
  std::optional<bool> retain_graph{};  ///< Keeps the graph for another pass.
};

namespace detail {

void refuse_lost_options(const BackwardOptions& options);

[[noreturn]] void refuse_reshaped_parameter();

[[noreturn]] void refuse_second_backward();

void run_backward(const at::Tensor& loss, const BackwardOptions& options);

}  // namespace detail

}  // namespace fulmen
