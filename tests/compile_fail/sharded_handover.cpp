// expect-error: fulmen: Sharded divides one optimizer
#include <fulmen/distributed.hpp>

#include "support/mistakes.hpp"

struct Model : fulmen::Module {
  torch::Tensor weight = register_parameter("weight", torch::ones({1}));
  torch::Tensor training_step(const torch::Tensor& batch) { return (batch * weight).sum(); }
#ifdef CORRECTED
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
#else
  auto configure_optimizers() {
    return fulmen::optim::Handover{
        fulmen::optim::Adam{parameters()}, fulmen::optim::SGD{parameters()}, {.after_steps = 9}};
  }
#endif
};

void use(Model& model, fulmen::Trainer<fulmen::Cpu, fulmen::Sharded<>>& trainer) { trainer.start(model).finish(); }
