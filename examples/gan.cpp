// A GAN on Fashion-MNIST: manual optimization with two optimizers, and sample images in TensorBoard.

#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <functional>
#include <tuple>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "support/fashion_mnist.hpp"

namespace {

namespace nn = torch::nn;
using torch::Tensor;

constexpr std::int64_t noise_size = 32;
constexpr std::int64_t side = 28;

nn::LeakyReLU leaky() { return nn::LeakyReLU{nn::LeakyReLUOptions{}.negative_slope(0.2)}; }

struct Gan : fulmen::Module {
  nn::Sequential generator = register_module(
      "generator", nn::Sequential{nn::Linear{noise_size, 128}, leaky(), nn::Linear{128, 256}, nn::BatchNorm1d{256},
                                  leaky(), nn::Linear{256, side* side}, nn::Tanh{}});
  nn::Sequential critic = register_module("critic", nn::Sequential{nn::Linear{side * side, 256}, leaky(),
                                                                   nn::Linear{256, 128}, leaky(), nn::Linear{128, 1}});

  static constexpr bool automatic_optimization = false;
  enum Optimizer : std::uint8_t { of_generator, of_critic };

  void training_step(const Tensor& real, auto& optimizers) {
    const Tensor fake = generator->forward(torch::randn({real.size(0), noise_size}, real.options()));

    const Tensor critic_loss =
        torch::softplus(-critic->forward(real)).mean() + torch::softplus(critic->forward(fake.detach())).mean();
    optimizers.zero_grad(of_critic);
    optimizers.backward(critic_loss);
    optimizers.step(of_critic);

    const auto critic_frozen = optimizers.toggle(of_generator);
    const Tensor generator_loss = torch::softplus(-critic->forward(fake)).mean();
    optimizers.zero_grad(of_generator);
    optimizers.backward(generator_loss);
    optimizers.step(of_generator);

    log("critic_loss", critic_loss, {.prog_bar = true});
    log("generator_loss", generator_loss, {.prog_bar = true});
  }

  auto configure_optimizers() {
    const fulmen::optim::AdamOptions options{.betas = {0.5, 0.999}, .lr = 4e-4};
    return std::tuple{fulmen::optim::Adam{generator->parameters(), options},
                      fulmen::optim::Adam{critic->parameters(), options}};
  }

  /// Compares generated and real images by the Fréchet distance of their pixels at 7 x 7. Lower is better.
  void validation_step(const Tensor& real) {
    const Tensor fake = generator->forward(torch::randn({real.size(0), noise_size}, real.options()));
    const auto coarse = [](const Tensor& images) {
      return torch::avg_pool2d(images.view({-1, side, side}), 4).flatten(1).to(torch::kDouble).t();
    };
    const Tensor a = coarse(real).cov();
    const Tensor b = coarse(fake).cov();
    const Tensor overlap = torch::real(torch::linalg_eigvals(a.mm(b))).clamp_min(0).sqrt().sum();
    log("distance", (coarse(real) - coarse(fake)).mean(1).square().sum() + a.trace() + b.trace() - 2 * overlap,
        {.prog_bar = true});
  }
};

// [log-images]
/// Draws from the same noise after every epoch, so that one can watch the images sharpen.
struct LogSamples {
  fulmen::TensorBoardLogger& board;
  Tensor noise = torch::randn({64, noise_size});

  void on_validation_end(fulmen::RunContext& run, Gan& gan) {
    const Tensor images = gan.generator->forward(noise.to(run.device())).view({-1, 1, side, side});
    board.log_image(run, "samples", (images + 1) / 2);
    board.log_histogram(run, "pixels", images);
  }
};
// [/log-images]

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path data;
  std::filesystem::path out = "runs";
  std::int64_t epochs = 8;
  double share = 1;
  CLI::App app{"Trains a GAN on Fashion-MNIST. See its samples with `tensorboard --logdir runs`."};
  app.option_defaults()->always_capture_default();
  app.add_option("--data", data, "The folder of the four IDX files")->envname("FASHION_MNIST_DIR")->required();
  app.add_option("--epochs", epochs, "Passes over the images");
  app.add_option("--out", out, "The folder for logs");
  app.add_option("--share", share, "The share of the images to use in each epoch");
  CLI11_PARSE(app, argc, argv);

  using namespace fulmen;
  seed_everything(42);
  const auto [train, test] = examples::load_fashion_mnist(data);
  Gan gan;
  TensorBoardLogger board{out, {.name = "gan"}};
  auto trainer = Trainer<AutoDevice>{{.limit_train_batches = share, .max_epochs = epochs}}.with(
      ModelSummary{}, ProgressBar{}, std::ref(board), LogSamples{board});

  const TensorLoader images{train.images * 2 - 1, {.batch_size = 128, .drop_last = true, .shuffle = true}};
  const TensorLoader held_out{test.images * 2 - 1, {.batch_size = test.images.size(0)}};
  const auto result = trainer.fit(gan, images, held_out);
  fmt::print("samples are in {}\ndistance {:.3f}\n", board.log_dir().string(), result.metrics.at("distance"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
