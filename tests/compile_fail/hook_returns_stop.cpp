// expect-error: fulmen: nothing takes what on_train_epoch_end returns.*request_stop
#include "support/mistakes.hpp"

struct Callback {
#ifdef CORRECTED
  void on_train_epoch_end(fulmen::RunContext& run) { run.request_stop(); }
#else
  bool on_train_epoch_end() { return true; }
#endif
};

void use(support::Complete& model) {
  auto trainer = fulmen::Trainer<>{}.with(Callback{});
  trainer.start(model).end_epoch();
}
