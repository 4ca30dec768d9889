// expect-error: fulmen: .*`int world_size\(\) const`
#include "support/mistakes.hpp"

struct Mine {
  int global_rank() const { return 0; }
#ifdef CORRECTED
  int world_size() const { return 1; }
#endif
};

auto use() { return fulmen::Trainer<fulmen::Cpu, Mine>{}; }
