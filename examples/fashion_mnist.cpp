// Trains a 784-256-128-10 network on Fashion-MNIST, and prints its accuracy on the test images.

#include <cstdio>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <variant>

#include <CLI/CLI.hpp>
#include <torch/torch.h>

#include <fulmen/compile.hpp>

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

  void validation_step(const Batch& batch) { log("val_acc", accuracy(batch)); }
  void test_step(const Batch& batch) { log("test_acc", accuracy(batch)); }

  auto configure_optimizers() {
    return optim::Scheduled{optim::AdamW{parameters(), {.lr = 2e-3}},
                            optim::WarmupCosineLR{{.total_steps = context().estimated_stepping_batches()}},
                            {.interval = Interval::step}};
  }

  torch::Tensor accuracy(const Batch& batch) {
    const auto& [images, labels] = batch;
    return net->forward(images).argmax(1).eq(labels).to(torch::kFloat).mean();
  }
};

TensorLoader<Batch> loader(const examples::LabelledImages& data, int first, int last, TensorLoaderOptions options) {
  return TensorLoader{Batch{data.images.slice(0, first, last), data.labels.slice(0, first, last)}, options};
}

/// A new folder, or the latest if its run is to go on.
std::filesystem::path folder_of_run(const std::filesystem::path& runs, bool resumes) {
  int earlier = 0;
  while (exists(runs / std::to_string(earlier + 1))) ++earlier;
  return runs / std::to_string(resumes && earlier > 0 ? earlier : earlier + 1);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, std::variant<Fp32, Bf16Mixed>> precisions{{"32-true", Fp32{}},
                                                                        {"bf16-mixed", Bf16Mixed{}}};
  std::filesystem::path folder;
  std::string device = "auto";
  int epochs = 5;
  std::string precision = "32-true";
  std::filesystem::path runs = "runs/fashion_mnist";
  bool resume = false;

  CLI::App app{"Trains a classifier on Fashion-MNIST."};
  app.option_defaults()->always_capture_default();
  app.add_option("--data", folder, "The folder with the four IDX files")->envname("FASHION_MNIST_DIR")->required();
  app.add_option("--device", device, "Where to compute")->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  app.add_option("--epochs", epochs, "Passes over the training images");
  app.add_option("--precision", precision, "The number format")->check(CLI::IsMember(precisions));
  app.add_option("--checkpoints", runs, "Gets a numbered folder for each run");
  app.add_flag("--resume", resume, "Carries the latest run on, if there is one");
  CLI11_PARSE(app, argc, argv);

  const bool on_gpu = device == "cuda" || (device == "auto" && Cuda::available() > 0);
  const AutoDevice accelerator = on_gpu ? AutoDevice{Cuda{}} : AutoDevice{Cpu{}};
  seed_everything(42);
  const auto data = examples::load_fashion_mnist(folder);
  const auto rows = static_cast<int>(data.train.images.size(0));
  const int split = rows - (rows / 12);
  const auto train = loader(data.train, 0, split, {.batch_size = 64, .shuffle = true});
  const auto val = loader(data.train, split, rows, {.batch_size = 512});
  const auto test = loader(data.test, 0, rows, {.batch_size = 512});
  const std::filesystem::path saved = folder_of_run(runs, resume);

  const auto train_and_test = [&](const auto&... policies) {
    Classifier model;
    auto trainer = Trainer{{.max_epochs = epochs}, policies...}.with(ProgressBar{}, ModelCheckpoint{{.dirpath = saved}},
                                                                     CheckpointOnSignal{});
    const FitResult result = trainer.fit(model, train, val, {.ckpt_path = latest_checkpoint(saved)});
    if (result.stop_reason == StopReason::signal) throw std::runtime_error{"interrupted. Carry on with --resume."};
    return trainer.test(model, test).at("test_acc");
  };
  // [visit-policies]
  const double accuracy = visit_policies(train_and_test, accelerator, Compiled{}, precisions.at(precision));
  // [/visit-policies]
  fmt::print("test_acc {:.4f}\n", accuracy);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
