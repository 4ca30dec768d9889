// expect-error: fulmen: there is no data for this stage
#include "support/mistakes.hpp"

void use(support::Complete& model, [[maybe_unused]] support::Tensors& data) {
#ifdef CORRECTED
  fulmen::Trainer<>{}.fit(model, data);
#else
  fulmen::Trainer<>{}.fit(model);
#endif
}
