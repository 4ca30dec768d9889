// expect-error: fulmen: on_after_batch_transfer takes its .*batch.* by value
#include "support/mistakes.hpp"

struct Mine : support::Complete {
#ifdef CORRECTED
  torch::Tensor on_after_batch_transfer(torch::Tensor batch) { return batch * 2; }
#else
  void on_after_batch_transfer(torch::Tensor batch) { batch = batch * 2; }
#endif
};

void use(fulmen::Trainer<>& trainer, Mine& model) { trainer.start(model).step(torch::ones(1)); }
