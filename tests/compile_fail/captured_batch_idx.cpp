// expect-error: fulmen: Captured cannot replay a training_step that takes batch_idx
#include <fulmen/capture.hpp>

struct Model : fulmen::Module {
#ifdef CORRECTED
  at::Tensor training_step(const at::Tensor& batch) { return batch; }
#else
  at::Tensor training_step(const at::Tensor& batch, std::int64_t batch_idx) { return batch.mul(batch_idx); }
#endif
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

void use(Model& model, const at::Tensor& batch) {
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer;
  trainer.start(model).step(batch);
}
