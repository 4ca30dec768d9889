// expect-error: fulmen: .*a policy is no callback
#include "support/mistakes.hpp"

void use() {
#ifdef CORRECTED
  [[maybe_unused]] const fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Fp16Mixed> trainer;
#else
  const auto trainer = fulmen::Trainer<>{}.with(fulmen::Fp16Mixed{});
#endif
}
