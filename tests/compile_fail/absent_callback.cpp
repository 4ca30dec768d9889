// expect-error: fulmen: the trainer has no such callback
#include "support/mistakes.hpp"

auto use() {
#ifdef CORRECTED
  auto trainer = fulmen::Trainer<>{}.with(fulmen::Profiler{});
#else
  auto trainer = fulmen::Trainer<>{};
#endif
  return fulmen::callback<fulmen::Profiler>(trainer).table();
}
