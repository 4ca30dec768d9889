// expect-error: fulmen: .*TensorLoader takes its tensors as one argument
#include "support/mistakes.hpp"

void use(const torch::Tensor& x, const torch::Tensor& y) {
#ifdef CORRECTED
  const fulmen::TensorLoader loader{std::tuple{x, y}, {.batch_size = 8}};
#else
  const fulmen::TensorLoader loader{x, y, {.batch_size = 8}};
#endif
}
