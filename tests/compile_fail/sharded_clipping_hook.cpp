// expect-error: fulmen: under Sharded a rank has only some gradients
#include <fulmen/distributed.hpp>

#include "support/mistakes.hpp"

struct Model : support::Complete {
#ifndef CORRECTED
  void configure_gradient_clipping(auto& /*optimizer*/, const fulmen::Clipping& how) {
    fulmen::clip_gradients(parameters(), how);
  }
#endif
};

void use(Model& model, fulmen::Trainer<fulmen::Cpu, fulmen::Sharded<>>& trainer) { trainer.start(model).finish(); }
