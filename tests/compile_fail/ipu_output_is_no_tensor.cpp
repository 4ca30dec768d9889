// expect-error: fulmen: an IPU takes and returns only tensors
#include <vector>

#include <fulmen/ipu.hpp>
#include <fulmen/trainer.hpp>

struct Model : fulmen::Module {
#ifdef CORRECTED
  at::Tensor predict_step(const at::Tensor& batch) { return batch.sum(); }
#else
  double predict_step(const at::Tensor& batch) { return batch.sum().item<double>(); }
#endif
};

void use(Model& model, std::vector<at::Tensor>& data) { fulmen::Trainer<fulmen::EmulatedIpu>{}.predict(model, data); }
