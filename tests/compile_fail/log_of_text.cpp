// expect-error: fulmen: .*log takes a number, a tensor of one element or a metric
#include "support/mistakes.hpp"

void use(const support::Complete& model) {
#ifdef CORRECTED
  model.log("phase", 1);
#else
  model.log("phase", "warm-up");
#endif
}
