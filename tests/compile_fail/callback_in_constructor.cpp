// expect-error: fulmen: .*Add callbacks with .with
#include "support/mistakes.hpp"

void use() {
#ifdef CORRECTED
  const auto trainer = fulmen::Trainer<>{{.max_epochs = 3}}.with(fulmen::ProgressBar{});
#else
  const fulmen::Trainer<> trainer{{.max_epochs = 3}, fulmen::ProgressBar{}};
#endif
}
