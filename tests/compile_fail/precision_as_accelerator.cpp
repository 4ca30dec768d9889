// expect-error: fulmen: the first argument .* must be an accelerator
#include "support/mistakes.hpp"

#ifdef CORRECTED
using Chosen = fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, fulmen::Bf16Mixed>;
#else
using Chosen = fulmen::Trainer<fulmen::Bf16Mixed>;
#endif

auto use() { return Chosen{}; }
