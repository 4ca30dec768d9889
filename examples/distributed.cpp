// Trains on Fashion-MNIST with several processes. It starts them itself, unless torchrun, mpirun or srun has.

#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <tuple>

#include <CLI/CLI.hpp>
#include <torch/torch.h>

#include <fulmen/distributed.hpp>
#include <fulmen/fulmen.hpp>

#include "support/fashion_mnist.hpp"

namespace {

using namespace fulmen;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;

struct Classifier : Module {
  torch::nn::Sequential net = register_module(
      "net", torch::nn::Sequential(torch::nn::Linear(784, 256), torch::nn::ReLU(), torch::nn::Linear(256, 128),
                                   torch::nn::ReLU(), torch::nn::Linear(128, 10)));

  torch::Tensor training_step(const Batch& batch) {
    const auto& [images, labels] = batch;
    auto loss = torch::nn::functional::cross_entropy(net->forward(images), labels);
    log("train_loss", loss, {.on_epoch = true, .on_step = false});
    return loss;
  }

  void test_step(const Batch& batch) {
    const auto& [images, labels] = batch;
    log("test_acc", net->forward(images).argmax(1).eq(labels).to(torch::kDouble).mean());
    log("test_images", labels.size(0), {.reduce_fx = Reduction::sum});
  }

  auto configure_optimizers() {
    return optim::Scheduled{optim::AdamW{parameters(), {.lr = 2e-3}},
                            optim::CosineAnnealingLR{{.t_max = context().estimated_stepping_batches()}},
                            {.interval = Interval::step}};
  }
};

struct Settings {
  std::filesystem::path checkpoints;
  std::filesystem::path data;
  int epochs = 5;
  int processes = 2;
};

void train_and_test(const Settings& settings) {
  seed_everything(42);
  const auto [train, test] = examples::load_fashion_mnist(settings.data);
  Classifier model;

  std::optional<ModelCheckpoint> saver;
  RunOptions resume;
  if (!settings.checkpoints.empty()) {
    saver.emplace(ModelCheckpointOptions{.dirpath = settings.checkpoints, .save_last = true, .save_top_k = 0});
    if (const auto last = settings.checkpoints / "last.ckpt"; std::filesystem::exists(last)) resume.ckpt_path = last;
  }

  // [ddp]
  auto trainer = Trainer<Cpu, Ddp<>>{{.max_epochs = settings.epochs}}.with(ProgressBar{}, saver);
  trainer.fit(model, TensorLoader{Batch{train.images, train.labels}, {.batch_size = 64, .shuffle = true}}, resume);
  const Metrics metrics = trainer.test(model, TensorLoader{Batch{test.images, test.labels}, {.batch_size = 512}});
  // [/ddp]
  if (trainer.accelerator().global_rank() != 0) return;
  fmt::print("test_acc {:.4f} on {} images, {} ranks{}\n", metrics.at("test_acc"), metrics.at("test_images"),
             trainer.accelerator().world_size(), resume.ckpt_path ? ", resumed" : "");
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  CLI::App app{"Trains a classifier on Fashion-MNIST with several processes."};
  app.option_defaults()->always_capture_default();
  app.add_option("--checkpoints", settings.checkpoints, "A folder, shared by all ranks, to save in and resume from");
  app.add_option("--data", settings.data, "The folder with the four IDX files")
      ->envname("FASHION_MNIST_DIR")
      ->required();
  app.add_option("--epochs", settings.epochs, "Passes over the training images");
  app.add_option("--processes", settings.processes, "The ranks to start, if no launcher has");
  CLI11_PARSE(app, argc, argv);

  // [launch]
  launch({.processes = settings.processes}, [&] { train_and_test(settings); });
  // [/launch]
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
