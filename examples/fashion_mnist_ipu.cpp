// Trains on Fashion-MNIST on emulated IPUs, with the options of a PopTorch config file.

#include <cstdio>
#include <exception>
#include <filesystem>
#include <tuple>

#include <CLI/CLI.hpp>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>
#include <fulmen/ipu.hpp>

#include "support/fashion_mnist.hpp"

namespace {

using namespace fulmen;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;

// Nothing in the module knows of IPUs. Its steps see one micro-batch at a time.
struct Classifier : Module {
  torch::nn::Sequential net = register_module(
      "net", torch::nn::Sequential(torch::nn::Linear(784, 128), torch::nn::BatchNorm1d(128), torch::nn::ReLU(),
                                   torch::nn::Dropout(0.1), torch::nn::Linear(128, 10)));

  torch::Tensor training_step(const Batch& batch) {
    const auto& [images, labels] = batch;
    auto loss = torch::nn::functional::cross_entropy(net->forward(images), labels);
    log("train_loss", loss, {.on_epoch = true, .on_step = false});
    return loss;
  }

  void test_step(const Batch& batch) {
    const auto& [images, labels] = batch;
    log("test_acc", net->forward(images).argmax(1).eq(labels).to(torch::kFloat).mean());
  }

  auto configure_optimizers() {
    return optim::Scheduled{optim::AdamW{parameters(), {.lr = 2e-3}},
                            optim::CosineAnnealingLR{{.t_max = context().estimated_stepping_batches()}},
                            {.interval = Interval::step}};
  }
};

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path folder;
  std::filesystem::path config;
  int epochs = 3;
  bool report = false;

  CLI::App app{"Trains a classifier on Fashion-MNIST, on emulated IPUs."};
  app.option_defaults()->always_capture_default();
  app.add_option("--config", config, "The training options, such as examples/fashion_mnist_ipu.conf")->required();
  app.add_option("--data", folder, "The folder with the four IDX files")->envname("FASHION_MNIST_DIR")->required();
  app.add_option("--epochs", epochs, "Passes over the training images");
  app.add_flag("--report", report, "Write profile.pop to the present folder");
  CLI11_PARSE(app, argc, argv);

  // [ipu]
  const auto options = ipu::Options{}.load_from_file(config);
  const TrainerOptions loop{.accumulate_grad_batches = options.training.gradient_accumulation(), .max_epochs = epochs};
  const EmulatedIpu ipus{{.devices = options.replication_factor()}};
  const IpuStrategy strategy{{.autoreport = report, .device_iterations = 4, .training_opts = options}};
  auto trainer = Trainer{loop, ipus, strategy}.with(ProgressBar{});
  // [/ipu]
  const auto data = examples::load_fashion_mnist(folder);
  const TensorLoader train{Batch{data.train.images, data.train.labels}, {.batch_size = 16, .shuffle = true}};
  const TensorLoader test{Batch{data.test.images, data.test.labels}, {.batch_size = 64}};

  Classifier model;
  trainer.fit(model, train);
  fmt::print("test_acc {:.4f}\n", trainer.test(model, test).at("test_acc"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
