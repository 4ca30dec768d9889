#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <typeinfo>
#include <unordered_map>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

// The parameter groups of fulmen's, LibTorch's and users' optimizers, read alike.

namespace fulmen::detail {

/// The groups, for reading. A user's optimizer need not write a const overload of `param_groups` for that.
template <class O>
decltype(auto) groups_of(const O& optimizer) {
  return const_cast<O&>(optimizer).param_groups();
}

template <class Group>
auto& group_params(Group& group) {
  if constexpr (requires { group.params(); }) {
    return group.params();
  } else {
    return group.params;
  }
}

template <class Group>
double group_lr(const Group& group) {
  if constexpr (requires { group.options().get_lr(); }) {
    return group.options().get_lr();
  } else {
    return group.options.lr;
  }
}

template <class Group>
void set_group_lr(Group& group, double lr) {
  if constexpr (requires { group.options().set_lr(lr); }) {
    group.options().set_lr(lr);
  } else {
    group.options.lr = lr;
  }
}

std::int64_t element_count(const std::vector<at::Tensor>& parameters);

/// Remembers which group each tensor belongs to.
class GroupMembership {
 public:
  /// The tensors, each once. One that an earlier group holds is an error, as it would have two sets of options.
  std::vector<at::Tensor> claim(std::string_view owner, const std::vector<at::Tensor>& tensors, std::size_t group);

 private:
  std::unordered_map<const void*, std::size_t> group_of_;
};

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
