// expect-error: fulmen: hooks cannot be found in a final class
#include "support/mistakes.hpp"

#ifdef CORRECTED
struct Model : support::Complete {};
#else
struct Model final : support::Complete {};
#endif

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }
