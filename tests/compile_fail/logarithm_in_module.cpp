// expect-error: fulmen: .*write torch::log or std::log
#include "support/mistakes.hpp"

struct Model : support::Weighted {
  torch::Tensor forward(const torch::Tensor& x) {
#ifdef CORRECTED
    return torch::log(x);
#else
    return log(x);
#endif
  }
};
