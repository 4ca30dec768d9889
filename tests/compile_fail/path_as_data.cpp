// expect-error: fulmen: .*a path is no data.*ckpt_path
#include "support/mistakes.hpp"

void use(support::Complete& model, support::Tensors& data) {
#ifdef CORRECTED
  fulmen::Trainer<>{}.fit(model, data, {.ckpt_path = "last.ckpt"});
#else
  fulmen::Trainer<>{}.fit(model, data, "last.ckpt");
#endif
}
