// expect-error: fulmen: training_step must return the loss
#include "support/mistakes.hpp"

struct Model : support::Optimizing {
#ifdef CORRECTED
  torch::Tensor training_step(const torch::Tensor&) { return weight.sum(); }
#else
  void training_step(const torch::Tensor&) { weight.sum().backward(); }
#endif
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
