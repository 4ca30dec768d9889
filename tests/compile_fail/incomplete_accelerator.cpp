// expect-error: fulmen: .*needs `torch::Device device\(int local_rank\) const`
#include "support/mistakes.hpp"

struct Mine {
#ifdef CORRECTED
  torch::Device device(int) const { return torch::kCPU; }
#else
  torch::Device device() const { return torch::kCPU; }
#endif
};

auto use() { return fulmen::Trainer<Mine>{}; }
