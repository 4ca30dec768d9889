#pragma once

// How optimizers were configured and what training has added to them, so that a resume can rebuild the one and notice a
// change to the other.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <ranges>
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
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/state_text.hpp>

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
FULMEN_DETAIL_PREBUILT State::List names_in_module(const torch::nn::Module& module,
                                                   const std::vector<at::Tensor>& tensors) {
  std::unordered_map<const void*, State> known;
  for (const auto& parameter : module.named_parameters())
    known.emplace(parameter->unsafeGetTensorImpl(), parameter.key());
  State::List names;
  for (const at::Tensor& tensor : tensors) names.push_back(known[tensor.unsafeGetTensorImpl()]);
  return names;
}

FULMEN_DETAIL_PREBUILT std::vector<at::Tensor> named_in_module(const torch::nn::Module& module, const State& names) {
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
  for (const at::Tensor& tensor : named_in_module(module, names)) {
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
    added.emplace_back(names_in_module(module, {first, std::end(tensors)}));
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
      optimizer.add_param_group(Group{named_in_module(module, names)});
    } else if constexpr (Specializes<Group, optim::ParamGroup>) {
      const Group group{named_in_module(module, names), optimizer.param_groups()[0].options};
      if constexpr (requires { optimizer.add_param_group(group); }) {
        optimizer.add_param_group(group);
      } else if constexpr (requires { optimizer.param_groups().push_back(group); }) {
        optimizer.param_groups().push_back(group);
      }
    }
  }
}

/// What a checkpoint of format 1 tells of how an optimizer was configured. A schedule has since moved some options.
FULMEN_DETAIL_PREBUILT State::List inferred_options(const State& optimizer, const State* schedule,
                                                    const State::List& now) {
  State::List groups = options_in(optimizer);
  if (groups.empty()) return now;
  for (std::size_t i = 0; schedule != nullptr && i < std::min(groups.size(), now.size()); ++i) {
    const State::List& rates = schedule->at("base_lrs").list();
    if (i < rates.size()) groups[i]["lr"] = rates[i];
    for (const char* cycled : {"momentum", "betas"}) {
      if (now[i].contains(cycled)) groups[i][cycled] = now[i].at(cycled);
    }
  }
  return groups;
}

inline std::string last_key(const Difference& difference) {
  for (const State& step : std::views::reverse(difference.path)) {
    if (step.is<std::string>()) return step.as<std::string>();
  }
  return "";
}

/// Warns of each option that the code has changed in vain, and adds it to `overruled`.
FULMEN_DETAIL_PREBUILT void compare_options(const State::List& saved, const State::List& now,
                                            std::int64_t optimizer_idx, bool warns,
                                            std::vector<Difference>& overruled) {
  for (std::size_t group = 0; group < std::min(saved.size(), now.size()); ++group) {
    for (const auto& [name, value] : now[group].dict()) {
      const State* earlier = saved[group].find(name);
      if (earlier == nullptr || earlier->is_none() || value.is_none()) continue;
      const std::vector<Difference> found = differences({{name, *earlier}}, {{name, value}});
      overruled.insert(overruled.end(), found.begin(), found.end());
      if (found.empty() || !warns) continue;
      warn(fmt::format(
          "configure_optimizers gives {0} = {1} (optimizer {3}, group {4}), but the checkpoint's run began with "
          "{0} = {2}, and the checkpoint's options stay in force. To change one, set it in on_train_start.",
          name, yaml_value(value), yaml_value(*earlier), optimizer_idx, group));
    }
  }
}

/// The hyperparameters that are in force: the code's, except those that stand for an overruled option.
FULMEN_DETAIL_PREBUILT State hyperparameters_in_force(const State& saved, State now,
                                                      const std::vector<Difference>& overruled, bool warns) {
  if (!saved.is<State::Dict>() || !now.is<State::Dict>()) return now;
  for (const auto& [name, earlier] : saved.dict()) {
    if (!now.contains(name)) continue;
    for (const Difference& change : differences({{name, earlier}}, {{name, now.at(name)}})) {
      const std::string key = last_key(change);
      const bool is_overruled = std::ranges::any_of(overruled, [&](const Difference& option) {
        const bool has_its_values = same_leaf(option.before, change.before) && same_leaf(option.after, change.after);
        return has_its_values || key == last_key(option) || (key == "learning_rate" && last_key(option) == "lr");
      });
      if (is_overruled) place_in(now, change.path) = change.before;
      if (!warns) continue;
      warn(fmt::format(
          "the hyperparameter '{}' is {} in the checkpoint and {} in the code. The {} is in force, and is recorded.",
          key, yaml_value(change.before), yaml_value(change.after), is_overruled ? "first" : "second"));
    }
  }
  return now;
}

}  // namespace fulmen::detail
