// expect-error: fulmen: .*tensors are no source of batches.*TensorLoader
#include "support/mistakes.hpp"

void use(support::Complete& model, const torch::Tensor& x, [[maybe_unused]] const torch::Tensor& y) {
#ifdef CORRECTED
  fulmen::Trainer<>{}.fit(model, fulmen::TensorLoader{x});
#else
  fulmen::Trainer<>{}.fit(model, std::tuple{x, y});
#endif
}
