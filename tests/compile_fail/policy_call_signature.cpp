// expect-error: fulmen: the policy's backward cannot be called
#include "support/mistakes.hpp"

struct Mine : fulmen::Fp32 {
#ifdef CORRECTED
  void backward(fulmen::RunContext&, const torch::Tensor& loss, const fulmen::BackwardOptions&) { loss.backward(); }
#else
  void backward(const torch::Tensor& loss) { loss.backward(); }
#endif
};

void use(support::Complete& model, support::Tensors& data) {
  fulmen::Trainer<fulmen::Cpu, fulmen::SingleDevice, Mine>{}.fit(model, data);
}
