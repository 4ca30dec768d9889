// expect-error: fulmen: LBFGS cannot be used
#include <torch/optim/lbfgs.h>

#include <fulmen/ipu.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/trainer.hpp>

struct Model : fulmen::Module {
  at::Tensor training_step(const at::Tensor& batch) { return batch.sum(); }
#ifdef CORRECTED
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
#else
  auto configure_optimizers() { return torch::optim::LBFGS{parameters()}; }
#endif
};

void use(fulmen::Trainer<fulmen::EmulatedIpu>& trainer, Model& model) { trainer.start(model).finish(); }
