#include <fulmen/fulmen.hpp>

#include "network.hpp"

struct Classifier : Network {
  torch::Tensor training_step(const Batch& batch) { return loss(batch); }
  auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = 1e-3}}; }
};

int main() {
  fulmen::TensorLoader train{make_data(), {.batch_size = 32, .shuffle = true}};
  Classifier model;
  fulmen::Trainer<>{{.max_epochs = 3}}.fit(model, train);
}
