// expect-error: fulmen: export_training_c would leave out this module's hook
#include <fulmen/export_c.hpp>
#include <fulmen/fulmen.hpp>

struct Model : fulmen::Module {
  at::Tensor training_step(const at::Tensor& batch) { return batch; }
#ifndef CORRECTED
  void on_after_backward() { parameters()[0].grad().mul_(2); }
#endif
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

void use(Model& model, const at::Tensor& batch) { fulmen::export_training_c("learner", model, batch); }
