#pragma once

#include <concepts>
#include <cstddef>
#include <iterator>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/torch_state.hpp>
#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

// One way to treat fulmen's optimizers, LibTorch's and a user's own.

namespace fulmen::optim {
class Adam;
class AdamW;
class Muon;
class SGD;
template <class First, class Second>
class Handover;
}  // namespace fulmen::optim

namespace fulmen::detail {

template <class... Optimizers>
class OptimizerVariant;

/// An optimizer whose `step` does nothing but its fused update, or one that passes `skip_step_if` and `delegate_step`
/// on to such alone. A class derived from these may have a `step` of its own.
template <class Optimizer>
concept KnownOptimizer = std::same_as<Optimizer, optim::SGD> || std::same_as<Optimizer, optim::Adam> ||
                         std::same_as<Optimizer, optim::AdamW> || Specializes<Optimizer, OptimizerVariant> ||
                         Specializes<Optimizer, optim::Handover>;

template <class O>
concept TorchOptimizer = std::derived_from<std::remove_cvref_t<O>, torch::optim::Optimizer>;

/// Whether `step` must be given a closure that runs forward and backward.
template <class O>
constexpr bool always_needs_closure_v = std::derived_from<std::remove_cvref_t<O>, torch::optim::LBFGS> ||
                                        requires { requires std::remove_cvref_t<O>::needs_closure; };

/// An optimizer that stands for one of several, as `AnyOptimizer` and `Handover` do.
template <class O>
concept ChosenAtRunTime = requires(const O& optimizer) { optimizer.takes_closure(); };

/// Whether an optimizer of this type might need a closure: LibTorch's base class can hide an LBFGS too.
template <class O>
constexpr bool may_need_closure_v =
    always_needs_closure_v<O> || ChosenAtRunTime<O> || std::same_as<std::remove_cvref_t<O>, torch::optim::Optimizer>;

/// Whether this optimizer needs a closure at any of its steps.
template <class O>
bool needs_closure([[maybe_unused]] const O& optimizer) {
  if constexpr (std::same_as<O, torch::optim::Optimizer>) {
    return dynamic_cast<const torch::optim::LBFGS*>(&optimizer) != nullptr;
  } else if constexpr (ChosenAtRunTime<O>) {
    return optimizer.takes_closure();
  } else {
    return always_needs_closure_v<O>;
  }
}

/// Whether its very next step needs a closure, which for a `Handover` changes on the way.
template <class O>
bool needs_closure_now(O& optimizer) {
  if constexpr (ChosenAtRunTime<O> && requires { optimizer.visit([](auto&) { return true; }); }) {
    return optimizer.visit([](auto& held) { return needs_closure_now(held); });
  } else {
    return needs_closure(optimizer);
  }
}

template <class O>
bool all_gradients(const O& optimizer, bool (*test)(const at::Tensor&)) {
  for (const auto& group : groups_of(optimizer)) {
    for (const at::Tensor& parameter : group_params(group)) {
      if (const at::Tensor& gradient = parameter.grad(); gradient.defined() && !test(gradient)) return false;
    }
  }
  return true;
}

template <class O>
bool has_gradients(const O& optimizer) {
  return !all_gradients(optimizer, [](const at::Tensor&) { return false; });
}

/// Whether none of the gradients that it is yet to use holds NaN, or a number whose square is infinite.
/// It waits for a device.
template <class O>
bool has_finite_gradients(const O& optimizer) {
  if constexpr (requires { optimizer.has_delegated_all(); }) {
    if (optimizer.has_delegated_all()) return true;
  }
  return all_gradients(optimizer, is_usable_gradient);
}

/// LibTorch's optimizers would step a tied tensor once for each of its names.
template <class O>
void drop_duplicate_parameters([[maybe_unused]] O& optimizer) {
  if constexpr (TorchOptimizer<O>) {
    GroupMembership membership;
    std::size_t index = 0;
    for (auto& group : optimizer.param_groups()) {
      group.params() = membership.claim("torch::optim", group.params(), index++);
    }
  }
}

inline constexpr std::string_view stateless_optimizer_kind = "an optimizer without state_dict";

/// An optimizer which declares that its updates depend on nothing but the gradients and the rates.
template <class O>
concept Stateless = requires { requires O::stateless; };

inline constexpr std::string_view how_to_save_an_optimizer =
    "Give it `State state_dict() const` and `void load_state_dict(const State&)`, or `static constexpr bool stateless "
    "= true` if it remembers nothing between steps";

}  // namespace fulmen::detail

namespace fulmen::optim {

/// One of fulmen's or LibTorch's optimizers, or your own. Yours has `param_groups()` that can be indexed and
/// have `params` and `options.lr`, as `ParamGroup` does. With `needs_closure = true`, its `step` takes a closure.
template <class O>
concept Optimizer = requires(O& optimizer) {
  optimizer.zero_grad();
  optimizer.param_groups();
} && (detail::always_needs_closure_v<O> || requires(O& optimizer) { optimizer.step(); });

/// The tensors of all groups, each once.
template <Optimizer O>
std::vector<at::Tensor> parameters(const O& optimizer) {
  std::vector<at::Tensor> tensors;
  for (const auto& group : detail::groups_of(optimizer)) {
    for (const at::Tensor& tensor : detail::group_params(group)) tensors.push_back(tensor);
  }
  return detail::distinct(std::move(tensors));
}

/// The learning rate of each group.
template <Optimizer O>
std::vector<double> learning_rates(const O& optimizer) {
  std::vector<double> rates;
  for (const auto& group : detail::groups_of(optimizer)) rates.push_back(detail::group_lr(group));
  return rates;
}

/// Sets the learning rate of one group.
template <Optimizer O>
void set_learning_rate(O& optimizer, std::size_t group, double lr) {
  auto&& groups = optimizer.param_groups();
  if (group >= std::size(groups)) {
    detail::misconfigured("[set_learning_rate] group must be below {}, got {}.", std::size(groups), group);
  }
  detail::OptionChecks{"set_learning_rate"}.not_negative("lr", lr);
  detail::set_group_lr(groups[group], lr);
}

/// The options and buffers of every group, in PyTorch's layout. The tensors are the live ones, not copies.
template <Optimizer O>
State state_dict(const O& optimizer) {
  if constexpr (requires(O& mutable_optimizer) { mutable_optimizer.state_dict(); }) {
    return optimizer.state_dict();
  } else {
    State state;
    if (detail::visit_torch_kind(optimizer, [&](auto kind) { state = detail::torch_state_dict(kind, optimizer); })) {
      return state;
    }
    if (!detail::Stateless<O>)
      warn(fmt::format("no run can resume without this optimizer's state. {}.", detail::how_to_save_an_optimizer));
    detail::OptimizerStateBuilder builder;
    for (const auto& group : detail::groups_of(optimizer)) {
      for (std::size_t i = 0; i < detail::group_params(group).size(); ++i) builder.add_parameter({});
      builder.close_group(State{{"lr", detail::group_lr(group)}});
    }
    return std::move(builder).finish(detail::stateless_optimizer_kind);
  }
}

/// Restores what `state_dict` gave, copying its tensors. A state that does not fit is a `StateError` and changes
/// nothing.
template <Optimizer O>
void load_state_dict(O& optimizer, const State& state) {
  if constexpr (requires { optimizer.state_dict(); }) {
    optimizer.load_state_dict(state);
  } else {
    if (detail::visit_torch_kind(optimizer,
                                 [&](auto kind) { detail::torch_load_state_dict(kind, optimizer, state); })) {
      return;
    }
    if (!detail::Stateless<O>)
      throw StateError{
          fmt::format("the optimizer would go on without its state. {}", detail::how_to_save_an_optimizer)};
    auto&& groups = optimizer.param_groups();
    std::vector<double> rates;
    for (const auto& saved : detail::matching_saved_groups(state, detail::stateless_optimizer_kind, groups)) {
      rates.push_back(saved.options->at("lr").template as<double>());
    }
    for (std::size_t i = 0; i < rates.size(); ++i) detail::set_group_lr(groups[i], rates[i]);
  }
}

}  // namespace fulmen::optim
