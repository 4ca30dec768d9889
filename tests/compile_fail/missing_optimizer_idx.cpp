// expect-error: fulmen: with several optimizers training_step must take \(batch, batch_idx, optimizer_idx\)
#include "support/mistakes.hpp"

struct Model : support::Weighted {
#ifdef CORRECTED
  torch::Tensor training_step(const torch::Tensor&, int, int) { return weight.sum(); }
#else
  torch::Tensor training_step(const torch::Tensor&, int) { return weight.sum(); }
#endif
  auto configure_optimizers() { return std::tuple{fulmen::optim::SGD{{weight}}, fulmen::optim::SGD{{weight}}}; }
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
