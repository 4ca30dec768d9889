// A small GPT that learns a text byte by byte, and then writes some of its own.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "support/paragraphs.hpp"
#include "support/transformer.hpp"

namespace {

using torch::Tensor;
using Batch = std::tuple<Tensor, Tensor>;

constexpr std::int64_t longest = 64;
constexpr std::int64_t padding = -100;  // the target that losses and metrics skip

/// Each byte, with the byte after it as its target. A line feed starts and ends each passage.
Batch pad(const std::vector<std::string>& passages) {
  std::vector<Tensor> rows;
  for (const std::string& passage : passages) {
    const std::string line = '\n' + passage + '\n';
    rows.push_back(torch::tensor(std::vector<std::uint8_t>(line.begin(), line.end()), torch::kLong));
  }
  const Tensor bytes = torch::nn::utils::rnn::pad_sequence(rows, /*batch_first=*/true, padding);
  return {bytes.slice(1, 0, -1).clamp_min(0), bytes.slice(1, 1)};
}

struct Gpt : fulmen::Module {
  std::shared_ptr<examples::Transformer> net;

  Gpt(std::int64_t layers, std::int64_t width) {
    save_hyperparameters({{"layers", layers}, {"width", width}});
    net = register_module("net", std::make_shared<examples::Transformer>(longest, layers, width));
  }

  fulmen::StepOutput training_step(const Batch& batch) {
    const auto& [bytes, targets] = batch;
    const Tensor loss = torch::nn::functional::cross_entropy(net->forward(bytes).flatten(0, 1), targets.flatten());
    log("train_loss", loss, {.prog_bar = true});
    return {loss, targets.ne(padding).sum()};  // batches of one update weigh by their tokens
  }

  void validation_step(const Batch& batch) {
    const auto& [bytes, targets] = batch;
    const Tensor logits = net->forward(bytes);
    log("val_perplexity", fulmen::metrics::perplexity(logits, targets), {.prog_bar = true});
    log("val_acc", fulmen::metrics::accuracy(logits.transpose(1, 2), targets));
  }

  auto configure_optimizers() {
    using namespace fulmen::optim;
    std::vector<Tensor> matrices;
    std::vector<Tensor> others;
    for (const Tensor& parameter : parameters()) (parameter.dim() > 1 ? matrices : others).push_back(parameter);
    const std::int64_t steps = context().estimated_stepping_batches();
    return Scheduled{AdamW{{matrices, {.lr = 6e-3, .weight_decay = 0.1}}, {others, {.lr = 6e-3, .weight_decay = 0}}},
                     WarmupCosineLR{{.eta_min = 1e-4, .total_steps = steps, .warmup_steps = steps / 20}},
                     {.interval = fulmen::Interval::step}};
  }

  std::string sample(double temperature) {
    const torch::NoGradGuard no_grad;
    Tensor bytes = torch::full({1, 1}, '\n', torch::TensorOptions{torch::kLong}.device(device()));
    std::string text;
    while (bytes.size(1) <= longest) {
      const Tensor next = (net->forward(bytes).select(1, -1) / temperature).softmax(1).multinomial(1);
      if (next.item<int>() == '\n') break;
      text += static_cast<char>(next.item<int>());
      bytes = torch::cat({bytes, next}, 1);
    }
    return text;
  }
};

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path text = "/usr/share/common-licenses";
  std::filesystem::path out = "runs";
  std::int64_t steps = 800;
  std::optional<std::filesystem::path> resume;
  CLI::App app{"Trains a small GPT on a text, and samples from it."};
  app.option_defaults()->always_capture_default();
  app.add_option("--text", text, "A text file, or a folder of them");
  app.add_option("--out", out, "The folder for logs and checkpoints");
  app.add_option("--steps", steps, "Updates in all");
  app.add_option("--resume", resume, "A checkpoint to go on from, such as the one that Ctrl-C leaves");
  CLI11_PARSE(app, argc, argv);

  using namespace fulmen;
  seed_everything(42);
  const auto passages = examples::read_passages(text, longest - 1);
  const auto [train, val] = random_split(passages, {0.95, 0.05});
  Gpt gpt{/*layers=*/2, /*width=*/64};
  const auto interrupted = out / "gpt" / "interrupted.ckpt";
  auto trainer =
      Trainer<AutoDevice>{
          {.accumulate_grad_batches = 2, .gradient_clip_val = 1.0, .log_every_n_steps = 10, .max_steps = steps}}
          .with(ModelSummary{{.max_depth = 3}}, ProgressBar{}, LearningRateMonitor{}, ThroughputMonitor{},
                CsvLogger{out, {.name = "gpt"}}, TensorBoardLogger{out, {.name = "gpt"}},
                ModelCheckpoint{{.dirpath = out / "gpt"}}, CheckpointOnSignal{{.path = interrupted}});

  const DataLoader held_out{val, {.batch_size = 64}, pad};
  const DataLoader shuffled{train, {.batch_size = 16, .num_workers = 1, .shuffle = true}, pad};
  if (trainer.fit(gpt, shuffled, held_out, {.ckpt_path = resume}).stop_reason == StopReason::signal) {
    fmt::print("To go on, add --resume {:?}\n", interrupted.string());
    return 0;
  }

  for (int line = 0; line < 5; ++line) fmt::print("{:?}\n", gpt.sample(0.7));
  const double loss = std::log(trainer.validate(gpt, held_out).at("val_perplexity"));
  fmt::print("unigram_entropy {:.3f}\nval_loss {:.3f}\n", examples::unigram_entropy(passages), loss);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
