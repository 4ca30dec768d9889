#pragma once

// Parameters that grow and shrink. Each stays the same tensor, so modules, optimizers and checkpoints follow.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen::detail {

/// A parameter's new contents, and how whatever has a value for each of its elements follows. `fill` is for new rows.
struct RowChange {
  at::Tensor parameter;
  at::Tensor contents;
  std::function<at::Tensor(const at::Tensor& old, double fill)> follow;
};

inline void require_rows(std::string_view caller, const at::Tensor& parameter) {
  if (parameter.defined() && parameter.dim() > 0 && parameter.is_leaf()) return;
  misconfigured(
      "[{}] a tensor is undefined, has no dimension, or is computed from others. Pass the parameters themselves.",
      caller);
}

/// The state of an optimizer of `held` once the changes are made.
FULMEN_DETAIL_PREBUILT State state_after(std::string_view caller, State state, const std::vector<at::Tensor>& held,
                                         const std::vector<RowChange>& changes) {
  for (const RowChange& change : changes) {
    const auto is_it = [&](const at::Tensor& each) { return each.is_same(change.parameter); };
    const auto index = std::ranges::find_if(held, is_it) - held.begin();
    if (std::ranges::count_if(changes, is_it, &RowChange::parameter) > 1 ||
        (index == std::ssize(held) && change.parameter.requires_grad())) {
      misconfigured(
          "[{}] a parameter is listed twice, or is not this optimizer's. Pass each once, with its own optimizer.",
          caller);
    }
    if (index == std::ssize(held)) continue;
    if (!state.contains("state") || !state.at("state").is<State::Dict>()) {
      misconfigured(
          "[{}] the optimizer's state_dict must have PyTorch's layout, with a dictionary 'state' by parameter index.",
          caller);
    }
    const State* saved = state.at("state").find(std::to_string(index));
    if (saved == nullptr) continue;
    double first_sum = 0;  // Adagrad's
    for (const SavedGroup& group : split_saved_groups(state)) {
      if (std::ranges::count(group.entries, saved) > 0)
        first_sum = saved_or(*group.options, "initial_accumulator_value", 0.0);
    }
    State::Dict entry = saved->dict();
    for (auto& [name, value] : entry) {
      if (!value.is<at::Tensor>() || value.as<at::Tensor>().sizes() != change.parameter.sizes()) continue;
      value = change.follow(value.as<at::Tensor>(), name == "sum" ? first_sum : 0);
    }
    state["state"][std::to_string(index)] = std::move(entry);
  }
  return state;
}

struct RefuseOutdatedGraph : torch::autograd::FunctionPreHook {
  torch::autograd::variable_list operator()(const torch::autograd::variable_list& /*gradients*/) override {
    refuse_reshaped_parameter();
  }
};

FULMEN_DETAIL_PREBUILT void replace_contents(const RowChange& change) {
  const at::Tensor& gradient = change.parameter.grad();
  at::Tensor followed = gradient.defined() ? change.follow(gradient.to_dense(), 0) : at::Tensor{};
  change.parameter.set_data(change.contents);
  change.parameter.mutable_grad() = std::move(followed);
  // Earlier graphs lead to an accumulator that knows the old shape.
  if (const auto outdated = torch::autograd::impl::try_get_grad_accumulator(change.parameter)) {
    outdated->add_pre_hook(std::make_unique<RefuseOutdatedGraph>());
    torch::autograd::impl::get_autograd_meta(change.parameter)->grad_accumulator_.reset();
  }
}

template <class O>
void change_rows(std::string_view caller, O& optimizer, const std::vector<RowChange>& changes) {
  if (needs_closure(optimizer)) misconfigured("[{}] LBFGS keeps no state by row. Use another optimizer.", caller);
  const State state = state_after(caller, optim::state_dict(optimizer), optim::parameters(optimizer), changes);
  for (const RowChange& change : changes) replace_contents(change);
  optim::load_state_dict(optimizer, state);
}

FULMEN_DETAIL_PREBUILT std::vector<RowChange> changes_to_keep(const std::vector<at::Tensor>& parameters,
                                                              const at::Tensor& rows) {
  const bool is_mask = rows.defined() && rows.scalar_type() == c10::kBool;
  if (rows.dim() != 1 || !rows.defined() || (!is_mask && rows.scalar_type() != c10::kLong)) {
    misconfigured("[keep_rows] rows must have one dimension, and be a mask of bools or indices of int64.");
  }
  const at::Tensor indices = is_mask ? rows.nonzero().squeeze(1) : rows;
  const auto follow = [indices](const at::Tensor& old, double /*fill*/) {
    return old.index_select(0, indices.to(old.device()));
  };
  std::vector<RowChange> changes;
  for (const at::Tensor& parameter : parameters) {
    require_rows("keep_rows", parameter);
    if (is_mask ? rows.size(0) != parameter.size(0)
                : rows.lt(0).logical_or(rows.ge(parameter.size(0))).any().item<bool>()) {
      misconfigured("[keep_rows] a parameter has {} rows, which the {}. Give one that is about its present rows.",
                    parameter.size(0),
                    is_mask ? fmt::format("mask of {} does not fit", rows.size(0)) : "list of indices leaves");
    }
    changes.push_back({parameter, follow(parameter, 0), follow});
  }
  return changes;
}

FULMEN_DETAIL_PREBUILT std::vector<RowChange> changes_to_append(const std::vector<at::Tensor>& parameters,
                                                                const std::vector<at::Tensor>& rows) {
  if (parameters.size() != rows.size()) {
    misconfigured("[append_rows] got {} parameters and {} tensors of rows. Give one for each.", parameters.size(),
                  rows.size());
  }
  std::vector<RowChange> changes;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    require_rows("append_rows", parameters[i]);
    if (rows[i].dim() == 0 || !rows[i].defined() || rows[i].sizes().slice(1) != parameters[i].sizes().slice(1)) {
      misconfigured(
          "[append_rows] parameter {} has shape {}, and its new rows {}. Only the first dimension may differ.", i,
          c10::str(parameters[i].sizes()), c10::str(rows[i].sizes()));
    }
    if (rows[i].size(0) != rows[0].size(0)) {
      misconfigured(
          "[append_rows] one parameter would gain {} rows and another {}. Give each as many, or make two calls.",
          rows[0].size(0), rows[i].size(0));
    }
    const at::Tensor added = rows[i].to(parameters[i].device(), parameters[i].scalar_type());
    const auto follow = [added](const at::Tensor& old, double fill) {
      return at::cat({old, old.new_full(added.sizes(), fill)});
    };
    changes.push_back({parameters[i], at::cat({parameters[i], added}), follow});
  }
  return changes;
}

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Leaves each parameter with these rows, which are a mask or indices. Its gradient and the optimizer's state follow,
/// so an index that repeats clones a row with its state. Buffers with the same rows may be listed too.
template <Optimizer O>
void keep_rows(O& optimizer, const std::vector<at::Tensor>& parameters, const at::Tensor& rows) {
  const c10::NoGradGuard no_grad;
  detail::change_rows("keep_rows", optimizer, detail::changes_to_keep(parameters, rows));
}

/// Adds `rows[i]` to the end of `parameters[i]`. The new rows have no gradient and no momentum yet.
template <Optimizer O>
void append_rows(O& optimizer, const std::vector<at::Tensor>& parameters, const std::vector<at::Tensor>& rows) {
  const c10::NoGradGuard no_grad;
  detail::change_rows("append_rows", optimizer, detail::changes_to_append(parameters, rows));
}

}  // namespace fulmen::optim
