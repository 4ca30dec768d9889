// expect-error: fulmen: Captured keeps a copy of a batch
#include <fulmen/capture.hpp>

#ifdef CORRECTED
using Batch = std::tuple<at::Tensor, std::vector<double>>;
#else
using Batch = std::tuple<at::Tensor, std::span<const double>>;
#endif

struct Model : fulmen::Module {
  at::Tensor training_step(const Batch& batch) { return std::get<0>(batch).mul(std::get<1>(batch).front()); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters()}; }
};

void use(Model& model, const Batch& batch) {
  fulmen::Trainer<fulmen::Cpu, fulmen::Captured> trainer;
  trainer.start(model).step(batch);
}
