// expect-error: fulmen: there is validation data, but the module has no validation_step
#include "support/mistakes.hpp"

void use(support::Complete& model, support::Tensors& data) {
#ifdef CORRECTED
  fulmen::Trainer<>{}.fit(model, data);
#else
  fulmen::Trainer<>{}.fit(model, data, data);
#endif
}
