// expect-error: fulmen: .*the first argument is the model
#include "support/mistakes.hpp"

void use(support::Complete& model, support::Tensors& data) {
#ifdef CORRECTED
  fulmen::Trainer<>{}.fit(model, data);
#else
  fulmen::Trainer<>{}.fit(data, model);
#endif
}
