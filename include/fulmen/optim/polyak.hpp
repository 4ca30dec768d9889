#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <ATen/ops/_foreach_lerp.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/prebuilt.hpp>

namespace fulmen::detail {

inline void require_alike(const std::vector<at::Tensor>& target, const std::vector<at::Tensor>& online) {
  if (target.size() != online.size()) {
    misconfigured("[polyak_update] the target has {} tensors and the online network {}. Build both alike.",
                  target.size(), online.size());
  }
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (target[i].sizes() == online[i].sizes() && target[i].dtype() == online[i].dtype()) continue;
    misconfigured("[polyak_update] tensor {} is {} {} in the target and {} {} in the online network. Build both alike.",
                  i, c10::toString(target[i].scalar_type()), c10::str(target[i].sizes()),
                  c10::toString(online[i].scalar_type()), c10::str(online[i].sizes()));
  }
}

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Moves each tensor of `target` the share `tau` of the way to that of `online`. One that is listed twice moves once.
FULMEN_DETAIL_PREBUILT void polyak_update(const std::vector<at::Tensor>& target, const std::vector<at::Tensor>& online,
                                          double tau) {
  detail::OptionChecks{"polyak_update"}.fraction("tau", tau);
  detail::require_alike(target, online);
  std::vector<at::Tensor> moved;
  std::vector<at::Tensor> goals;
  moved.reserve(target.size());
  goals.reserve(target.size());
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (tau < 1 && target[i].element_size() < 4) {
      detail::misconfigured(
          "[polyak_update] tensor {} is {}, which would round small steps away. Keep the weights in float32, as "
          "Bf16Mixed does.",
          i, c10::toString(target[i].scalar_type()));
    }
    if (std::ranges::any_of(moved, [&](const at::Tensor& earlier) { return earlier.is_same(target[i]); })) continue;
    moved.push_back(target[i]);
    goals.push_back(online[i]);
  }
  const c10::NoGradGuard no_grad;
  if (tau == 1) {
    for (std::size_t i = 0; i < moved.size(); ++i) moved[i].copy_(goals[i]);
  } else if (!moved.empty()) {
    at::_foreach_lerp_(moved, goals, tau);
  }
}

/// The same for two modules' parameters. Their buffers are copied, and so is everything with a `tau` of 1.
FULMEN_DETAIL_PREBUILT void polyak_update(torch::nn::Module& target, const torch::nn::Module& online, double tau) {
  const std::vector<at::Tensor> copies = target.buffers();
  const std::vector<at::Tensor> originals = online.buffers();
  detail::require_alike(copies, originals);
  polyak_update(target.parameters(), online.parameters(), tau);
  polyak_update(copies, originals, 1);
}
template <class Contained>
void polyak_update(torch::nn::ModuleHolder<Contained>& target, const torch::nn::ModuleHolder<Contained>& online,
                   double tau) {
  polyak_update(*target, *online, tau);
}

}  // namespace fulmen::optim
