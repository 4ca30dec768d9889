#include <fulmen/tensor/freeze.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

namespace {

void set_frozen(torch::nn::Module& module, bool is_frozen) {  // NOLINT(misc-no-recursion)
  for (const at::Tensor& parameter : detail::defined_only(module.parameters(/*recurse=*/false))) {
    if (detail::is_inexact(parameter)) parameter.set_requires_grad(!is_frozen);
    if (is_frozen) parameter.mutable_grad().reset();
  }
  if (module.named_buffers(/*recurse=*/false).contains("running_mean")) module.train(!is_frozen);
  for (const auto& child : module.children()) set_frozen(*child, is_frozen);
}

}  // namespace

void freeze(torch::nn::Module& module) { set_frozen(module, true); }

void unfreeze(torch::nn::Module& module) { set_frozen(module, false); }

}  // namespace fulmen
