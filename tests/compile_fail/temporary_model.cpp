// expect-error: fulmen: .*the model is a temporary
#include "support/mistakes.hpp"

void use(support::Tensors& data) {
#ifdef CORRECTED
  support::Complete model;
  fulmen::Trainer<>{}.fit(model, data);
#else
  fulmen::Trainer<>{}.fit(support::Complete{}, data);
#endif
}
