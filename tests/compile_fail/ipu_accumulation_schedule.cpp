// expect-error: fulmen: .*Set accumulate_grad_batches to an integer
#include <fulmen/ipu.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/trainer.hpp>

struct Model : fulmen::Module {
  at::Tensor training_step(const at::Tensor& batch) { return batch.sum(); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
};

void use(Model& model) {
#ifdef CORRECTED
  fulmen::Trainer<fulmen::EmulatedIpu> trainer{{.accumulate_grad_batches = 1}};
#else
  auto trainer = fulmen::Trainer<fulmen::EmulatedIpu>{}.with(fulmen::AccumulationSchedule{{0, 1}});
#endif
  trainer.start(model).finish();
}
