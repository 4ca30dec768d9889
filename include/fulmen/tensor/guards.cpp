#include <fulmen/tensor/guards.hpp>

namespace fulmen::detail {

EvalMode::EvalMode(torch::nn::Module& module) {
  remember(module);
  module.eval();
}

EvalMode::~EvalMode() {
  for (const auto& [module, training] : modes_) module->train(training);  // parents first, as train() recurses
}

void EvalMode::remember(torch::nn::Module& module) {  // NOLINT(misc-no-recursion)
  modes_.emplace_back(&module, module.is_training());
  for (const auto& child : module.children()) remember(*child);
}

Frozen::Frozen(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    if (parameter.requires_grad()) frozen_.push_back(parameter.set_requires_grad(false));
  }
}

Frozen::~Frozen() {
  for (const at::Tensor& parameter : frozen_) parameter.set_requires_grad(true);
}

}  // namespace fulmen::detail
