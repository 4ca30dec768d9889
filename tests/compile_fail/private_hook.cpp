// expect-error: fulmen: on_train_epoch_end cannot be called. Make it public
#include "support/mistakes.hpp"

struct Model : support::Complete {
#ifndef CORRECTED
 private:
#endif
  void on_train_epoch_end() {}
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
