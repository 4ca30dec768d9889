// expect-error: fulmen: with several loaders the step must take
#include "support/mistakes.hpp"

struct Model : support::Weighted {
#ifdef CORRECTED
  void test_step(const torch::Tensor&, int, int) {}
#else
  void test_step(const torch::Tensor&) {}
#endif
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.test(model, std::tie(data, data)); }
