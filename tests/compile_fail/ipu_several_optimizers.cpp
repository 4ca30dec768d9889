// expect-error: fulmen: .*only one optimizer
#include <tuple>

#include <fulmen/ipu.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/trainer.hpp>

struct Model : fulmen::Module {
  at::Tensor training_step(const at::Tensor& batch) { return batch.sum(); }
#ifdef CORRECTED
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
#else
  auto configure_optimizers() {
    return std::tuple{fulmen::optim::SGD{parameters(), {.lr = 0.1}}, fulmen::optim::SGD{parameters(), {.lr = 0.2}}};
  }
#endif
};

void use(fulmen::Trainer<fulmen::EmulatedIpu>& trainer, Model& model) { trainer.start(model).finish(); }
