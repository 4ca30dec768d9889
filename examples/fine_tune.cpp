// Fine-tunes the GPT of gpt.cpp from sharded safetensors, on one, two or four ranks. Started again, it carries on.

#include <array>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>

#include <nlohmann/json.hpp>
#include <torch/torch.h>

#include <fulmen/activations.hpp>
#include <fulmen/config.hpp>
#include <fulmen/distributed.hpp>
#include <fulmen/weights.hpp>

#include "support/transformer.hpp"

namespace {

using namespace fulmen;
using torch::Tensor;

constexpr std::int64_t longest = 64;
constexpr std::int64_t layers = 2;
constexpr std::int64_t width = 64;

struct Settings {
  std::optional<std::filesystem::path> publish;  // only writes this checkpoint of gpt.cpp to `weights`
  std::filesystem::path weights = "pretrained";
  std::filesystem::path out = "runs/fine_tune";
  std::filesystem::path text = "/usr/share/common-licenses/GPL-3";
  int processes = 2;  // 1, 2 or 4 give the same 16 rows to an update
  std::int64_t steps = 200;
};

struct Gpt : Module {
  std::shared_ptr<examples::Transformer> net =
      register_module("net", std::make_shared<examples::Transformer>(longest, layers, width));

  Tensor loss_on(const Tensor& rows) {
    const Tensor logits = checkpoint_activations(net, rows.slice(1, 0, -1));
    return torch::nn::functional::cross_entropy(logits.flatten(0, 1), rows.slice(1, 1).flatten());
  }
  Tensor training_step(const Tensor& rows) { return loss_on(rows); }
  void validation_step(const Tensor& rows) { log("val_loss", loss_on(rows)); }
  void on_train_start() {
    if (context().is_global_zero()) fmt::print("from step {}\n", context().global_step());
  }
  auto configure_optimizers() { return optim::AdamW{parameters(), {.lr = 3e-3}}; }
};

/// Writes a model as Hugging Face does: in several files, with an index.
void publish(const Weights& weights, const std::filesystem::path& folder) {
  std::array<Weights, 2> shards;
  nlohmann::json index;
  const auto file = [](std::size_t shard) { return fmt::format("model-{:05}-of-00002.safetensors", shard + 1); };
  for (std::size_t i = 0; i < weights.size(); ++i) {
    shards.at(2 * i / weights.size()).insert(weights[i].key(), *weights[i]);
    index["weight_map"][weights[i].key()] = file(2 * i / weights.size());
  }
  for (std::size_t shard = 0; shard < shards.size(); ++shard) save_weights(shards.at(shard), folder / file(shard));
  std::ofstream{folder / "model.safetensors.index.json"} << index.dump(2);
}

Tensor rows_of(const std::filesystem::path& text) {
  const auto size = static_cast<std::int64_t>(file_size(text));
  if (size < 20 * (longest + 1)) throw std::runtime_error{"the text is too short: give at least 1,300 bytes."};
  return torch::from_file(text.string(), false, size, torch::kByte)
      .to(torch::kLong)
      .unfold(0, longest + 1, longest + 1);
}

void fine_tune(const Settings& settings) {
  seed_everything(42);
  const Tensor rows = rows_of(settings.text);
  const TensorLoader held_out{rows.slice(0, 0, 8), {.batch_size = 8}};
  const TensorLoader train{rows.slice(0, 8), {.batch_size = 4, .shuffle = true}};
  Gpt gpt;
  load_weights(gpt, settings.weights);
  freeze(*gpt.net->body[0]);
  const TrainerOptions options{
      .accumulate_grad_batches = 4 / settings.processes, .max_steps = settings.steps, .save_frozen_weights = false};
  auto trainer = Trainer<Cpu, Sharded<>>{options}.with(
      ModelCheckpoint{{.dirpath = settings.out, .every_n_train_steps = 5, .in_background = true}});
  trainer.fit(gpt, train, {.ckpt_path = latest_checkpoint(settings.out)});
  const double loss = trainer.validate(gpt, held_out).at("val_loss");
  if (trainer.accelerator().global_rank() == 0) fmt::print("val_loss {:.4f}\n", loss);
}

}  // namespace

int main(int argc, char** argv) try {
  const auto settings = parse_config<Settings>(argc, argv);
  if (settings.publish) {
    publish(read_weights(*settings.publish), settings.weights);
    return 0;
  }
  if (settings.processes < 1 || 4 % settings.processes != 0)
    throw std::invalid_argument{"--processes must be 1, 2 or 4."};
  launch({.processes = settings.processes}, [&] { fine_tune(settings); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
