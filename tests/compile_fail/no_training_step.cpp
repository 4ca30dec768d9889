// expect-error: fulmen: the module has no training_step
#include "support/mistakes.hpp"

#ifdef CORRECTED
using Model = support::Complete;
#else
using Model = support::Optimizing;
#endif

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
