// expect-error: fulmen: on_save_checkpoint takes its checkpoint.* by value
#include "support/mistakes.hpp"

struct Mine : support::Complete {
#ifdef CORRECTED
  void on_save_checkpoint(fulmen::State& checkpoint) { checkpoint["mine"] = 1; }
#else
  void on_save_checkpoint(fulmen::State checkpoint) { checkpoint["mine"] = 1; }
#endif
};

void use(fulmen::Trainer<>& trainer, Mine& model) { trainer.start(model).save_checkpoint("a.ckpt"); }
