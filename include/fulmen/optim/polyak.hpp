#pragma once

#include <vector>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

namespace fulmen::optim {

/// Moves `target` the share `tau` of the way to `online`. A tensor that is listed twice moves once. Lists that you
/// keep are faster than modules, whose `parameters()` builds its list anew each time.
void polyak_update(const std::vector<at::Tensor>& target, const std::vector<at::Tensor>& online, double tau);

/// The same for two modules' parameters. Their buffers are copied, and so is everything with a `tau` of 1.
void polyak_update(torch::nn::Module& target, const torch::nn::Module& online, double tau);
template <class Contained>
void polyak_update(torch::nn::ModuleHolder<Contained>& target, const torch::nn::ModuleHolder<Contained>& online,
                   double tau) {
  polyak_update(*target, *online, tau);
}

}  // namespace fulmen::optim
