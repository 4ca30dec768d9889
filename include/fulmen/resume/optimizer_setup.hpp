#pragma once

#include <cstddef>
#include <iterator>
#include <type_traits>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/base/traits.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/tensor/state.hpp>

// How optimizers were configured and what training has added to them, so that a resume can rebuild them.

namespace fulmen::detail {

/// Each group's options, without its parameters.
State::List options_in(const State& optimizer_state);

/// The same, or only the rates where the state does not have PyTorch's layout.
State::List options_or_rates(const State& optimizer_state, const std::vector<double>& rates);

template <class O>
State::List options_of(const O& optimizer) {
  State state;
  if constexpr (requires { optimizer.state_dict(); }) {
    state = optimizer.state_dict();
  } else {
    visit_torch_kind(optimizer, [&](auto kind) { state = torch_state_dict(kind, optimizer); });
  }
  return options_or_rates(state, optim::learning_rates(optimizer));
}

std::vector<at::Tensor> parameters_named(const torch::nn::Module& module, const State& names);

void append_missing(std::vector<at::Tensor>& tensors, const torch::nn::Module& module, const State& names);

/// How an optimizer was when training first began.
struct ConfiguredOptimizer {
  State::List options;             ///< Of each group.
  std::vector<std::size_t> sizes;  ///< The number of parameters in each.
  bool takes_closure;

  template <class O>
  static ConfiguredOptimizer of(const O& optimizer) {
    ConfiguredOptimizer configured{options_of(optimizer), {}, needs_closure(optimizer)};
    for (const auto& group : groups_of(optimizer)) configured.sizes.push_back(std::size(group_params(group)));
    return configured;
  }
};

using ParameterGroups = std::vector<std::vector<at::Tensor>>;

template <class O>
ParameterGroups parameter_groups(const O& optimizer) {
  ParameterGroups groups;
  for (const auto& group : groups_of(optimizer))
    groups.emplace_back(std::begin(group_params(group)), std::end(group_params(group)));
  return groups;
}

/// How an optimizer was configured, and for each group the names of the parameters that training has added.
State saved_setup(const ParameterGroups& groups, const ConfiguredOptimizer& configured,
                  const torch::nn::Module& module);

/// Adds the parameters and groups of a `saved_setup` that the optimizer lacks. Their options come with its state.
template <class O>
void add_saved_groups(O& optimizer, const State& setup, const torch::nn::Module& module) {
  if constexpr (Specializes<O, OptimizerVariant>)
    optimizer.visit([&](auto& held) { add_saved_groups(held, setup, module); });
  const State::List& added = setup.at("added").list();
  for (std::size_t index = 0; index < added.size() && index <= std::size(optimizer.param_groups()); ++index) {
    const State& names = added[index];
    if (index < std::size(optimizer.param_groups())) {
      if constexpr (TorchOptimizer<O>) append_missing(optimizer.param_groups()[index].params(), module, names);
      continue;
    }
    if (index < setup.at("configured").list().size()) return;
    using Group = std::remove_cvref_t<decltype(optimizer.param_groups()[0])>;
    if constexpr (TorchOptimizer<O>) {
      optimizer.add_param_group(Group{parameters_named(module, names)});
    } else if constexpr (Specializes<Group, optim::ParamGroup>) {
      const Group group{parameters_named(module, names), optimizer.param_groups()[0].options};
      if constexpr (requires { optimizer.add_param_group(group); }) {
        optimizer.add_param_group(group);
      } else if constexpr (requires { optimizer.param_groups().push_back(group); }) {
        optimizer.param_groups().push_back(group);
      }
    }
  }
}

}  // namespace fulmen::detail
