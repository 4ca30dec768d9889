// What the projects outside the checkout build. It fails unless it learns.

// [program]
#include <torch/torch.h>

#include <fulmen/compile.hpp>
#include <fulmen/fulmen.hpp>

using Batch = std::tuple<torch::Tensor, torch::Tensor>;

struct Regression : fulmen::Module {
  torch::nn::Linear line = register_module("line", torch::nn::Linear(4, 1));

  torch::Tensor training_step(const Batch& batch) {
    const auto& [inputs, targets] = batch;
    auto loss = torch::mse_loss(line(inputs), targets);
    log("loss", loss);
    return loss;
  }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
};

int main() {
  using namespace fulmen;
  const auto x = torch::randn({4096, 4});
  Regression model;
  Trainer<Cpu, Compiled> trainer{{.max_epochs = 3}};
  const auto result = trainer.fit(model, TensorLoader{Batch{x, x.sum(1, true)}, {.batch_size = 64}});
  const auto replayed = trainer.accelerator().strategy().stats().replayed;
  fmt::print("{} of {} steps were replayed\n", replayed, result.global_step);
  return result.metrics.at("loss") < 1e-6 ? 0 : 1;
}
// [/program]
