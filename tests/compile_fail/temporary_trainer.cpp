// expect-error: fulmen: .*a run refers to its trainer
#include "support/mistakes.hpp"

void use(support::Complete& model) {
#ifdef CORRECTED
  fulmen::Trainer<> trainer;
  trainer.start(model).finish();
#else
  fulmen::Trainer<>{}.start(model).finish();
#endif
}
