#include <ATen/core/Tensor.h>

#include <fulmen/tensor/freeze.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

namespace {

void set_frozen(torch::nn::Module& module, bool is_frozen) {  // NOLINT(misc-no-recursion)
  for (const at::Tensor& parameter : defined_only(module.parameters(/*recurse=*/false))) {
    if (is_inexact(parameter)) parameter.set_requires_grad(!is_frozen);
    if (is_frozen) parameter.mutable_grad().reset();
  }
  if (module.named_buffers(/*recurse=*/false).contains("running_mean")) module.train(!is_frozen);
  for (const auto& child : module.children()) set_frozen(*child, is_frozen);
}

}  // namespace

}  // namespace fulmen::detail

namespace fulmen {

void freeze(torch::nn::Module& module) { detail::set_frozen(module, true); }

void unfreeze(torch::nn::Module& module) { detail::set_frozen(module, false); }

}  // namespace fulmen
