// expect-error: fulmen: this callback has no hook
#include "support/mistakes.hpp"

struct Callback {
#ifdef CORRECTED
  void on_train_end() {}
#else
  void on_trian_end() {}
#endif
};

auto use() { return fulmen::Trainer<>{}.with(Callback{}); }
