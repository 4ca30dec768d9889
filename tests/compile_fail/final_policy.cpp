// expect-error: fulmen: hooks cannot be found in a final class
#include "support/mistakes.hpp"

#ifdef CORRECTED
struct Mine : fulmen::Cpu {};
#else
struct Mine final : fulmen::Cpu {};
#endif

auto use() { return fulmen::Trainer<Mine>{}; }
