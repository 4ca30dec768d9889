// expect-error: fulmen: a policy's optimizer_step must return whether it stepped
#include "support/mistakes.hpp"

struct Mine : fulmen::SingleDevice {
#ifdef CORRECTED
  bool optimizer_step(auto&, auto& optimizer, auto& closure, auto& next) { return next(optimizer, closure); }
#else
  void optimizer_step(auto&, auto& optimizer, auto& closure, auto& next) { next(optimizer, closure); }
#endif
};

void use(fulmen::Trainer<fulmen::Cpu, Mine>& trainer, support::Complete& model, const torch::Tensor& batch) {
  trainer.start(model).step(batch);
}
