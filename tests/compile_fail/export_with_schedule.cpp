// expect-error: fulmen: export_training_c writes one optim::SGD, Adam or AdamW, without a schedule
#include <fulmen/export_c.hpp>
#include <fulmen/fulmen.hpp>

struct Model : fulmen::Module {
  at::Tensor training_step(const at::Tensor& batch) { return batch; }
  auto configure_optimizers() {
    return fulmen::optim::Scheduled{fulmen::optim::SGD{parameters()}, fulmen::optim::StepLR{{.step_size = 2}}};
  }
};

void use(Model& model, const at::Tensor& batch) {
#ifdef CORRECTED
  fulmen::export_training_c("learner", model, fulmen::optim::SGD{model.parameters()}, batch);
#else
  fulmen::export_training_c("learner", model, batch);
#endif
}
