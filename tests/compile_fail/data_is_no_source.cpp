// expect-error: fulmen: this is no source of batches
#include "support/mistakes.hpp"

#ifdef CORRECTED
using Data = support::Tensors;
#else
using Data = int;
#endif

void use(support::Complete& model, Data& data) { fulmen::Trainer<>{}.fit(model, data); }
