// expect-error: fulmen: IPUs do not support gradient clipping
#include <fulmen/ipu.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/trainer.hpp>

struct Model : fulmen::Module {
  at::Tensor training_step(const at::Tensor& batch) { return batch.sum(); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
#ifndef CORRECTED
  void configure_gradient_clipping(auto& /*optimizer*/, const fulmen::Clipping& /*clipping*/) {}
#endif
};

void use(fulmen::Trainer<fulmen::EmulatedIpu>& trainer, Model& model) { trainer.start(model).step(at::Tensor{}); }
