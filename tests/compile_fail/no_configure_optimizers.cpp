// expect-error: fulmen: the module has no configure_optimizers
#include "support/mistakes.hpp"

#ifdef CORRECTED
using Model = support::Complete;
#else
using Model = support::Stepping;
#endif

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
