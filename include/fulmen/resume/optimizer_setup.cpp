#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include <fulmen/resume/optimizer_setup.hpp>

namespace fulmen::detail {

namespace {

/// What the module calls each tensor, or nothing for one that it does not hold.
State::List parameter_names(const torch::nn::Module& module, const std::vector<at::Tensor>& tensors) {
  std::unordered_map<const void*, State> known;
  for (const auto& parameter : module.named_parameters())
    known.emplace(parameter->unsafeGetTensorImpl(), parameter.key());
  State::List names;
  for (const at::Tensor& tensor : tensors) names.push_back(known[tensor.unsafeGetTensorImpl()]);
  return names;
}

}  // namespace

State::List options_in(const State& optimizer_state) {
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

std::vector<at::Tensor> parameters_named(const torch::nn::Module& module, const State& names) {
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

void append_missing(std::vector<at::Tensor>& tensors, const torch::nn::Module& module, const State& names) {
  if (std::ranges::any_of(names.list(), &State::is_none)) return;  // the code must add them, or the state will not fit
  for (const at::Tensor& tensor : parameters_named(module, names)) {
    if (std::ranges::none_of(tensors, [&](const at::Tensor& own) { return own.is_same(tensor); }))
      tensors.push_back(tensor);
  }
}

State saved_setup(const ParameterGroups& groups, const ConfiguredOptimizer& configured,
                  const torch::nn::Module& module) {
  State::List added;
  for (const auto& tensors : groups) {
    const std::size_t known = added.size() < configured.sizes.size() ? configured.sizes[added.size()] : 0;
    const auto first = tensors.begin() + static_cast<std::ptrdiff_t>(std::min(known, tensors.size()));
    added.emplace_back(parameter_names(module, {first, tensors.end()}));
  }
  return {{"configured", configured.options}, {"added", std::move(added)}};
}

State::List options_or_rates(const State& optimizer_state, const std::vector<double>& rates) {
  State::List groups = options_in(optimizer_state);
  if (!groups.empty()) return groups;
  for (const double rate : rates) groups.push_back({{"lr", rate}});
  return groups;
}

}  // namespace fulmen::detail
