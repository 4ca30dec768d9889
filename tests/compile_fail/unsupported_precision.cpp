// expect-error: fulmen: this accelerator cannot compute in this precision
#include "support/mistakes.hpp"

struct Mine : fulmen::Cpu {
  static constexpr bool supports(torch::ScalarType type) { return type == torch::kFloat; }
};

#ifdef CORRECTED
using Chosen = fulmen::Fp32;
#else
using Chosen = fulmen::Fp64;
#endif

auto use() { return fulmen::Trainer<Mine, fulmen::SingleDevice, Chosen>{}; }
