// expect-error: fulmen: LBFGS cannot be used with a loss scaler
#include "support/mistakes.hpp"

struct Model : support::Stepping {
  auto configure_optimizers() { return torch::optim::LBFGS{parameters()}; }
};

#ifdef CORRECTED
using Chosen = fulmen::Bf16Mixed;
#else
using Chosen = fulmen::Fp16Mixed;
#endif

void use(Model& model, support::Tensors& data) {
  fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, Chosen>{}.fit(model, data);
}
