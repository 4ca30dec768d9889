// expect-error: fulmen: .*must be a precision.*compute_type
#include "support/mistakes.hpp"

struct Mine {
#ifdef CORRECTED
  static constexpr torch::ScalarType compute_type = torch::kFloat;
#endif
};

auto use() { return fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, Mine>{}; }
