// expect-error: fulmen: .*with returns a new trainer
#include "support/mistakes.hpp"

void use(fulmen::Trainer<>& trainer) {
#ifdef CORRECTED
  const auto watched = trainer.with(fulmen::ProgressBar{});
#else
  trainer.with(fulmen::ProgressBar{});
#endif
}
