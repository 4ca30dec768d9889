// expect-error: fulmen: the second argument .* must be a strategy
#include "support/mistakes.hpp"

#ifdef CORRECTED
using Chosen = fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Fp32>;
#else
using Chosen = fulmen::Trainer<fulmen::Cpu, fulmen::Fp32, fulmen::SingleDevice>;
#endif

auto use() { return Chosen{}; }
