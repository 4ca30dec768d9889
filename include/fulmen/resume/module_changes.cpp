#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/resume/module_changes.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>
#include <fulmen/weights/weights.hpp>

namespace fulmen::detail {

namespace {

auto shape_and_type(const at::Tensor& tensor) { return std::pair{tensor.sizes().vec(), tensor.scalar_type()}; }

ModuleChanges::Flags trainable_flags(const torch::nn::Module& module) {
  ModuleChanges::Flags flags;
  for (const auto& parameter : module.named_parameters()) flags[parameter.key()] = parameter->requires_grad();
  return flags;
}

ModuleChanges::Flags training_flags(const torch::nn::Module& module) {
  ModuleChanges::Flags flags{{"", module.is_training()}};
  for (const auto& nested : module.named_modules("", /*include_self=*/false))
    flags[nested.key()] = (*nested)->is_training();
  return flags;
}

ModuleChanges::Flags changed_flags(const ModuleChanges::Flags& before, ModuleChanges::Flags now) {
  std::erase_if(now,
                [&](const auto& flag) { return !before.contains(flag.first) || before.at(flag.first) == flag.second; });
  return now;
}

}  // namespace

void ModuleChanges::begin(const torch::nn::Module& module) {
  for (const auto& weight : own_weights(module)) {
    if (weight->defined()) forms_[weight.key()] = shape_and_type(*weight);
  }
  by_design_ = non_finite_by_design(module);
}

void ModuleChanges::start_training(torch::nn::Module& module) {
  if (!has_loaded_design_) by_design_ = non_finite_by_design(module);
  at_start_ = {.trains = trainable_flags(module), .modes = training_flags(module)};
  apply(module);
  for (const auto& [name, value] : saved_.trains) at_start_->trains[name] = !value;
  for (const auto& [name, value] : saved_.modes) at_start_->modes[name] = !value;
}

void ModuleChanges::save(const torch::nn::Module& module, State& checkpoint) const {
  State::List reshaped;
  for (const auto& weight : own_weights(module)) {
    const auto first = forms_.find(weight.key());
    if (first != forms_.end() && first->second != shape_and_type(*weight)) reshaped.emplace_back(weight.key());
  }
  checkpoint[reshaped_key] = std::move(reshaped);
  checkpoint[by_design_key] = by_design_;
  Switches changes = saved_;
  if (at_start_) {
    const Flags modes = outer_modes_ ? *outer_modes_ : training_flags(module);
    // With the whole module in eval mode, the user's own loop is in the middle of something.
    changes = {.trains = changed_flags(at_start_->trains, trainable_flags(module)),
               .modes = modes.at("") || !at_start_->modes.at("") ? changed_flags(at_start_->modes, modes) : Flags{}};
  }
  checkpoint["requires_grad"] = State::Dict(changes.trains.begin(), changes.trains.end());
  checkpoint["training_modes"] = State::Dict(changes.modes.begin(), changes.modes.end());
}

void ModuleChanges::load(const State& checkpoint) {
  has_loaded_design_ = checkpoint.contains(by_design_key);
  if (has_loaded_design_) by_design_ = checkpoint.at(by_design_key);
  for (const auto& [key, flags] :
       {std::pair{"requires_grad", &saved_.trains}, std::pair{"training_modes", &saved_.modes}}) {
    if (!checkpoint.contains(key)) continue;
    for (const auto& [name, value] : checkpoint.at(key).dict()) (*flags)[name] = value.as<bool>();
  }
}

void ModuleChanges::apply(torch::nn::Module& module) const {
  for (const auto& parameter : module.named_parameters()) {
    const auto saved = saved_.trains.find(parameter.key());
    if (saved != saved_.trains.end() && is_inexact(*parameter)) parameter->set_requires_grad(saved->second);
  }
  Flags modes = saved_.modes;
  modes.merge(training_flags(module));
  if (module.is_training() != modes.at("")) module.train(modes.at(""));
  for (const auto& nested : module.named_modules("", /*include_self=*/false)) {  // parents first, as train() recurses
    if ((*nested)->is_training() != modes.at(nested.key())) (*nested)->train(modes.at(nested.key()));
  }
}

ScopedValue<std::optional<ModuleChanges::Flags>> ModuleChanges::in_evaluation(const torch::nn::Module& module) {
  return {outer_modes_, outer_modes_ ? *outer_modes_ : training_flags(module)};
}

}  // namespace fulmen::detail
