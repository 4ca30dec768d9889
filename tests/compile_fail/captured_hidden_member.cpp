// expect-error: fulmen: Captured must see all of a batch
#include <fulmen/capture.hpp>

struct Batch {
  at::Tensor rows;
  double scale;
#ifdef CORRECTED
  friend auto batch_members(Batch& batch) { return std::tie(batch.rows, batch.scale); }
#else
  friend auto batch_members(Batch& batch) { return std::tie(batch.rows); }
#endif
};

struct Model : fulmen::Module {
  at::Tensor training_step(const Batch& batch) { return batch.rows.mul(batch.scale); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

void use(Model& model, const Batch& batch) {
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer;
  trainer.start(model).step(batch);
}
