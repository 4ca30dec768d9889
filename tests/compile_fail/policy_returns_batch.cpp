// expect-error: fulmen: a policy's convert_input and batch_to_device work in place
#include "support/mistakes.hpp"

struct Mine : fulmen::SingleDevice {
#ifdef CORRECTED
  void convert_input(fulmen::RunContext&, torch::Tensor& batch) { batch = batch * 2; }
#else
  torch::Tensor convert_input(fulmen::RunContext&, const torch::Tensor& batch) { return batch * 2; }
#endif
};

void use(fulmen::Trainer<fulmen::Cpu, Mine>& trainer, support::Complete& model, const torch::Tensor& batch) {
  trainer.start(model).step(batch);
}
