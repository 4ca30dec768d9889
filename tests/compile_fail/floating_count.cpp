// expect-error: fulmen: this option is a count. Write a whole number
#include "support/mistakes.hpp"

auto use() {
#ifdef CORRECTED
  return fulmen::Trainer<>{{.max_steps = 1000}};
#else
  return fulmen::Trainer<>{{.max_steps = 1e3}};
#endif
}
