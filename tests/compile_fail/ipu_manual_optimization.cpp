// expect-error: fulmen: .*do not support manual optimization
#include <fulmen/ipu.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/trainer.hpp>

struct Model : fulmen::Module {
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
#ifdef CORRECTED
  at::Tensor training_step(const at::Tensor& batch) { return batch.sum(); }
#else
  static constexpr bool automatic_optimization = false;
  void training_step(const at::Tensor& batch, auto& optimizers) { optimizers.backward(batch.sum()); }
#endif
};

void use(fulmen::Trainer<fulmen::EmulatedIpu>& trainer, Model& model) { trainer.start(model).finish(); }
