// expect-error: fulmen: batch_members must take a non-const reference
#include "support/mistakes.hpp"

struct Sample {
  torch::Tensor x;
#ifdef CORRECTED
  friend auto batch_members(Sample& sample) { return std::tie(sample.x); }
#else
  friend auto batch_members(const Sample& sample) { return std::tie(sample.x); }
#endif
};

auto use(const Sample& sample) { return fulmen::batch_size(sample); }
