#pragma once

#include <torch/nn/module.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {
namespace detail {

FULMEN_DETAIL_PREBUILT void set_frozen(torch::nn::Module& module, bool is_frozen) {  // NOLINT(misc-no-recursion)
  for (const at::Tensor& parameter : defined_only(module.parameters(/*recurse=*/false))) {
    if (is_inexact(parameter)) parameter.set_requires_grad(!is_frozen);
    if (is_frozen) parameter.mutable_grad().reset();
  }
  if (module.named_buffers(/*recurse=*/false).contains("running_mean")) module.train(!is_frozen);
  for (const auto& child : module.children()) set_frozen(*child, is_frozen);
}

}  // namespace detail

/// Keeps a module from learning: its parameters get no gradients, and its layers with running statistics, such as batch
/// norm, are in eval mode. Dropout goes on. The trainer keeps it so, but a `train()` of yours starts the statistics
/// again.
inline void freeze(torch::nn::Module& module) { detail::set_frozen(module, true); }

/// Undoes `freeze`.
inline void unfreeze(torch::nn::Module& module) { detail::set_frozen(module, false); }

}  // namespace fulmen
