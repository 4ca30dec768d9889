// expect-error: fulmen: give next the arguments that stand between the run and next
#include "support/mistakes.hpp"

struct Mine : fulmen::SingleDevice {
#ifdef CORRECTED
  auto training_step(auto&, auto& module, auto& batch, auto& next) { return next(module, batch); }
#else
  auto training_step(auto& run, auto& module, auto& batch, auto& next) { return next(run, module, batch); }
#endif
};

void use(fulmen::Trainer<fulmen::Cpu, Mine>& trainer, support::Complete& model, const torch::Tensor& batch) {
  trainer.start(model).step(batch);
}
