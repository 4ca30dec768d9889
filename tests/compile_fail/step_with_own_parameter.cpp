// expect-error: fulmen: training_step is called with .*bool or floating parameter
#include "support/mistakes.hpp"

struct Model : support::Optimizing {
#ifdef CORRECTED
  torch::Tensor training_step(const torch::Tensor& batch) { return (weight * batch).sum(); }
#else
  torch::Tensor training_step(const torch::Tensor& batch, double scale = 0.1) { return (weight * batch).sum() * scale; }
#endif
};

void use(fulmen::Trainer<>& trainer, Model& model, const torch::Tensor& batch) { trainer.start(model).step(batch); }
