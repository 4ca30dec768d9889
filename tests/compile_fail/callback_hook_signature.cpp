// expect-error: fulmen: on_train_batch_end cannot be called.*\(RunContext&\)
#include "support/mistakes.hpp"

struct Callback {
#ifdef CORRECTED
  void on_train_batch_end(fulmen::RunContext&) {}
#else
  void on_train_batch_end(int) {}
#endif
};

void use(support::Complete& model, support::Tensors& data) { fulmen::Trainer<>{}.with(Callback{}).fit(model, data); }
