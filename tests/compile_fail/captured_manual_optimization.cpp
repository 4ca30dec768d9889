// expect-error: fulmen: the trainer's policies do not support manual optimization
#include <fulmen/capture.hpp>

struct Model : fulmen::Module {
#ifdef CORRECTED
  at::Tensor training_step(const at::Tensor& batch) { return batch; }
#else
  static constexpr bool automatic_optimization = false;
  void training_step(const at::Tensor& batch, auto& optimizers) { optimizers.backward(batch); }
#endif
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

void use(Model& model, const at::Tensor& batch) {
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer;
  trainer.start(model).step(batch);
}
