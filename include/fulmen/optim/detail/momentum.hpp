#pragma once

#include <concepts>
#include <tuple>
#include <typeinfo>

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

namespace fulmen::detail {

template <class Options>
Options* options_as(torch::optim::OptimizerOptions& options) {
  return typeid(options) == typeid(Options) ? static_cast<Options*>(&options) : nullptr;
}

/// Where a group keeps its momentum or beta1, or null if it has neither.
template <class Group>
double* group_momentum(Group& group) {
  if constexpr (std::same_as<Group, torch::optim::OptimizerParamGroup>) {
    auto& options = group.options();
    if (auto* sgd = options_as<torch::optim::SGDOptions>(options)) return &sgd->momentum();
    if (auto* adam = options_as<torch::optim::AdamOptions>(options)) return &std::get<0>(adam->betas());
    if (auto* adamw = options_as<torch::optim::AdamWOptions>(options)) return &std::get<0>(adamw->betas());
    if (auto* rmsprop = options_as<torch::optim::RMSpropOptions>(options)) return &rmsprop->momentum();
    return nullptr;
  } else if constexpr (requires {
                         { group.momentum } -> std::same_as<double*&>;
                       }) {
    return group.momentum;
  } else if constexpr (requires {
                         { group.options.momentum } -> std::same_as<double&>;
                       }) {
    return &group.options.momentum;
  } else if constexpr (requires {
                         { group.options.betas[0] } -> std::same_as<double&>;
                       }) {
    return &group.options.betas[0];
  } else {
    return nullptr;
  }
}

}  // namespace fulmen::detail
