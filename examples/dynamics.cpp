// Writes an untrained model of a pendulum, and its training step, as C. board/main.c trains it on a microcontroller.

#include <array>
#include <cstdio>
#include <exception>
#include <filesystem>

#include <CLI/CLI.hpp>
#include <torch/torch.h>

#include <fulmen/export_c.hpp>
#include <fulmen/fulmen.hpp>

using torch::Tensor;

/// From an observation and an action to the change in speed.
struct Dynamics : fulmen::Module {
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(4, 32));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(32, 1));

  Tensor forward(const Tensor& situations) { return head(hidden(situations).tanh()); }
  Tensor training_step(const std::array<Tensor, 2>& batch) { return torch::mse_loss(forward(batch[0]), batch[1]); }
  auto configure_optimizers() { return fulmen::optim::Adam{parameters(), {.lr = 0.01}}; }
};

int main(int argc, char** argv) try {
  std::filesystem::path out = "runs/sac";
  CLI::App app{"Exports a model that is to learn a pendulum's dynamics in C."};
  app.option_defaults()->always_capture_default();
  app.add_option("--out", out, "The folder for the files");
  CLI11_PARSE(app, argc, argv);

  using namespace fulmen;
  seed_everything(42);
  // [export-training]
  Dynamics model;
  const std::array batch{torch::zeros({8, 4}), torch::zeros({8, 1})};
  const auto learner = export_training_c(out / "learner", model, batch);

  const auto predict = [&](const Tensor& situation) { return model.forward(situation); };
  export_c(out / "predictor", {.learner = learner}, predict, torch::zeros({1, 4}));
  // [/export-training]
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
