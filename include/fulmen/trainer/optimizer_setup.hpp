#pragma once

// How optimizers were configured and what training has added to them, so that a resume can rebuild them.

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/optim/detail/known.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// Each group's options, without its parameters.
FULMEN_DETAIL_PREBUILT State::List options_in(const State& optimizer_state) {
  State::List groups;
  const State* saved = optimizer_state.find("param_groups");
  if (saved == nullptr || !saved->is<State::List>()) return groups;
  for (const State& group : saved->list()) {
    State::Dict options = group.is<State::Dict>() ? group.dict() : State::Dict{};
    std::erase_if(options, [](const auto& option) { return option.first == "params"; });
    groups.emplace_back(std::move(options));
  }
  return groups;
}

template <class O>
State::List options_of(const O& optimizer) {
  State state;
  if constexpr (requires { optimizer.state_dict(); }) {
    state = optimizer.state_dict();
  } else {
    visit_torch_kind(optimizer, [&](auto kind) { state = torch_state_dict(kind, optimizer); });
  }
  State::List groups = options_in(state);
  if (!groups.empty()) return groups;
  for (const double rate : optim::learning_rates(optimizer)) groups.push_back({{"lr", rate}});
  return groups;
}

/// What the module calls each tensor, or nothing for one that it does not hold.
FULMEN_DETAIL_PREBUILT State::List parameter_names(const torch::nn::Module& module,
                                                   const std::vector<at::Tensor>& tensors) {
  std::unordered_map<const void*, State> known;
  for (const auto& parameter : module.named_parameters())
    known.emplace(parameter->unsafeGetTensorImpl(), parameter.key());
  State::List names;
  for (const at::Tensor& tensor : tensors) names.push_back(known[tensor.unsafeGetTensorImpl()]);
  return names;
}

FULMEN_DETAIL_PREBUILT std::vector<at::Tensor> parameters_named(const torch::nn::Module& module, const State& names) {
  const auto parameters = module.named_parameters();
  std::vector<at::Tensor> tensors;
  for (const State& name : names.list()) {
    const at::Tensor* found = name.is_none() ? nullptr : parameters.find(name.as<std::string>());
    if (found == nullptr) {
      throw StateError{
          "training gave an optimizer a tensor that is no parameter of the module. Register it there, or "
          "let configure_optimizers add it when the run is resumed"};
    }
    tensors.push_back(*found);
  }
  return tensors;
}

FULMEN_DETAIL_PREBUILT void append_missing(std::vector<at::Tensor>& tensors, const torch::nn::Module& module,
                                           const State& names) {
  if (std::ranges::any_of(names.list(), &State::is_none)) return;  // the code must add them, or the state will not fit
  for (const at::Tensor& tensor : parameters_named(module, names)) {
    if (std::ranges::none_of(tensors, [&](const at::Tensor& own) { return own.is_same(tensor); }))
      tensors.push_back(tensor);
  }
}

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

/// That, and for each group the names of the parameters that training has added.
template <class O>
State saved_setup(const O& optimizer, const ConfiguredOptimizer& configured, const torch::nn::Module& module) {
  State::List added;
  for (const auto& group : groups_of(optimizer)) {
    const auto& tensors = group_params(group);
    const std::size_t known = added.size() < configured.sizes.size() ? configured.sizes[added.size()] : 0;
    const auto first = std::next(std::begin(tensors), static_cast<std::ptrdiff_t>(std::min(known, std::size(tensors))));
    added.emplace_back(parameter_names(module, {first, std::end(tensors)}));
  }
  return {{"configured", configured.options}, {"added", std::move(added)}};
}

/// Adds those of them that the optimizer lacks. Their options come with its state.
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
