#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>
#include <string>
#include <utility>

#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <fulmen/optim/rows.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen::detail {

namespace {

void require_rows(std::string_view caller, const at::Tensor& parameter) {
  if (parameter.defined() && parameter.dim() > 0 && parameter.is_leaf()) return;
  misconfigured(
      "[{}] a tensor is undefined, has no dimension, or is computed from others. Pass the parameters themselves.",
      caller);
}

struct RefuseOutdatedGraph : torch::autograd::FunctionPreHook {
  torch::autograd::variable_list operator()(const torch::autograd::variable_list& /*gradients*/) override {
    refuse_reshaped_parameter();
  }
};

}  // namespace

State state_after(std::string_view caller, State state, const std::vector<at::Tensor>& held,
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

void replace_contents(const RowChange& change) {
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

std::vector<RowChange> changes_to_keep(const std::vector<at::Tensor>& parameters, const at::Tensor& rows) {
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

std::vector<RowChange> changes_to_append(const std::vector<at::Tensor>& parameters,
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
