// expect-error: fulmen: the strategy's local_rank must be const
#include "support/mistakes.hpp"

struct Mine : fulmen::SingleDevice {
#ifdef CORRECTED
  int local_rank() const { return 0; }
#else
  int local_rank() { return 0; }
#endif
};

auto use() { return fulmen::Trainer<fulmen::Cpu, Mine>{}; }
