#include <algorithm>
#include <cstddef>

#include <ATen/ops/_foreach_lerp.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/optim/polyak.hpp>

namespace fulmen::optim {

namespace {

void require_alike(const std::vector<at::Tensor>& target, const std::vector<at::Tensor>& online) {
  if (target.size() != online.size()) {
    detail::misconfigured("[polyak_update] the target has {} tensors and the online network {}. Build both alike.",
                          target.size(), online.size());
  }
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (target[i].sizes() == online[i].sizes() && target[i].dtype() == online[i].dtype()) continue;
    detail::misconfigured(
        "[polyak_update] tensor {} is {} {} in the target and {} {} in the online network. Build both alike.", i,
        c10::toString(target[i].scalar_type()), c10::str(target[i].sizes()), c10::toString(online[i].scalar_type()),
        c10::str(online[i].sizes()));
  }
}

}  // namespace

void polyak_update(const std::vector<at::Tensor>& target, const std::vector<at::Tensor>& online, double tau) {
  detail::OptionChecks{"polyak_update"}.fraction("tau", tau);
  require_alike(target, online);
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

void polyak_update(torch::nn::Module& target, const torch::nn::Module& online, double tau) {
  const std::vector<at::Tensor> copies = target.buffers();
  const std::vector<at::Tensor> originals = online.buffers();
  require_alike(copies, originals);
  polyak_update(target.parameters(), online.parameters(), tau);
  polyak_update(copies, originals, 1);
}

}  // namespace fulmen::optim
