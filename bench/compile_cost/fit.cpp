#include <fulmen/compile.hpp>

#include "network.hpp"

struct Classifier : Network<fulmen::Module> {
  torch::Tensor training_step(const Batch& batch) { return loss(batch); }
  void validation_step(const Batch& batch) { log("val_loss", loss(batch)); }
  auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = 1e-3}}; }
};

int main() {
  using namespace fulmen;
  const TensorLoader train{make_data(), {.batch_size = 32, .shuffle = true}};
  const TensorLoader val{make_data(), {.batch_size = 256}};
  Classifier model;
  Trainer<Cpu, Compiled>{{.max_epochs = 3}}
      .with(ProgressBar{}, ModelCheckpoint{{.monitor = "val_loss"}})
      .fit(model, train, val);
}
