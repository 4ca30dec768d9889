// expect-error: fulmen: in manual optimization training_step must
#include "support/mistakes.hpp"

struct Model : support::Optimizing {
  static constexpr bool automatic_optimization = false;
#ifdef CORRECTED
  void training_step(const torch::Tensor&, auto& optimizers) { optimizers.step(0); }
#else
  void training_step(const torch::Tensor&) {}
#endif
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
