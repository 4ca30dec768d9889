// expect-error: fulmen: train_step is never called. Use training_step
#include "support/mistakes.hpp"

struct Model : support::Optimizing {
#ifdef CORRECTED
  torch::Tensor training_step(const torch::Tensor&) { return weight.sum(); }
#else
  torch::Tensor train_step(const torch::Tensor&) { return weight.sum(); }
#endif
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
