// expect-error: fulmen: configure_optimizers must return an optimizer
#include "support/mistakes.hpp"

struct Model : support::Stepping {
#ifdef CORRECTED
  auto configure_optimizers() { return torch::optim::SGD{parameters(), 0.1}; }
#else
  auto configure_optimizers() { return parameters(); }
#endif
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
