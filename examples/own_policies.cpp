// An accelerator, a strategy and a precision of your own. Each is a plain class that takes over the calls it cares for.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <tuple>
#include <vector>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

namespace {

using fulmen::RunContext;
using torch::Tensor;

// [accelerator]
/// The CPU with a budget of threads, which holds while a run lasts.
struct BudgetedCpu {
  int threads = 1;

  torch::Device device(int /*local_rank*/) const { return torch::kCPU; }

  /// What `connect` returns lives as long as the run, however that ends.
  struct Budget {
    int before = torch::get_num_threads();
    explicit Budget(int threads) { torch::set_num_threads(threads); }
    Budget(const Budget&) = delete;
    Budget& operator=(const Budget&) = delete;
    ~Budget() { torch::set_num_threads(before); }
  };
  Budget connect(RunContext& /*run*/) const { return Budget{threads}; }
};
// [/accelerator]

// [strategy]
/// Runs each training step in shards, one after the other, as a machine with several devices would side by side.
struct InShards {
  std::int64_t shards = 2;

  int global_rank() const { return 0; }
  int world_size() const { return 1; }

  /// `next(module, batch)` is what would have happened without this policy.
  Tensor training_step(RunContext& /*run*/, auto& module, auto& batch, auto next) const {
    const std::int64_t rows = fulmen::batch_size(batch).value();
    Tensor loss = torch::zeros({});
    for (std::int64_t shard = 0; shard < std::min(shards, rows); ++shard) {
      auto part = fulmen::map_tensors(batch, [&](const Tensor& all) { return all.slice(0, shard, rows, shards); });
      loss = loss + next(module, part) * fulmen::batch_size(part).value() / rows;
    }
    return loss;
  }
};
// [/strategy]

// [precision]
/// Keeps the weights on a grid of fixed-point numbers. Rounding at random lets updates below its spacing add up.
struct FixedPoint {
  static constexpr torch::ScalarType compute_type = torch::kFloat;
  double spacing = 1.0 / 256;

  void round(const std::vector<Tensor>& weights) const {
    const torch::NoGradGuard no_grad;
    for (const Tensor& weight : weights) weight.div_(spacing).add_(torch::rand_like(weight)).floor_().mul_(spacing);
  }

  void convert_module(RunContext& /*run*/, torch::nn::Module& module) const { round(module.parameters()); }

  bool optimizer_step(RunContext& /*run*/, auto& optimizer, auto& closure, auto next) const {
    const bool updated = next(optimizer, closure);
    if (updated) round(fulmen::optim::parameters(optimizer));
    return updated;
  }
};
// [/precision]

using Batch = std::tuple<Tensor, Tensor>;

struct Regressor : fulmen::Module {
  torch::nn::Sequential net = register_module(
      "net", torch::nn::Sequential{torch::nn::Linear{2, 32}, torch::nn::Tanh{}, torch::nn::Linear{32, 1}});

  Tensor training_step(const Batch& batch) {
    return torch::mse_loss(net->forward(std::get<0>(batch)), std::get<1>(batch));
  }
  void validation_step(const Batch& batch) {
    log("r2", fulmen::metrics::r2_score(net->forward(std::get<0>(batch)), std::get<1>(batch)));
  }
  auto configure_optimizers() { return fulmen::optim::Adam{parameters(), {.lr = 1e-2}}; }
};

}  // namespace

int main(int argc, char** argv) try {
  std::int64_t epochs = 20;
  int bits = 8;
  CLI::App app{"Fits sin(x) * y with an accelerator, a strategy and a precision that are defined in this file."};
  app.option_defaults()->always_capture_default();
  app.add_option("--bits", bits, "Bits of each weight behind the point")->check(CLI::Range(0, 16));
  app.add_option("--epochs", epochs, "Passes over the data");
  CLI11_PARSE(app, argc, argv);

  using namespace fulmen;
  seed_everything(42);
  const Tensor points = torch::rand({4000, 2}) * 4 - 2;
  const auto [train, val] = random_split(Batch{points, points.slice(1, 0, 1).sin() * points.slice(1, 1)}, {0.8, 0.2});
  Regressor model;
  // [own-trainer]
  Trainer trainer{
      {.max_epochs = epochs}, BudgetedCpu{}, InShards{.shards = 3}, FixedPoint{.spacing = std::exp2(-bits)}};
  // [/own-trainer]
  const auto result = trainer.fit(model, TensorLoader{train, {.batch_size = 64, .shuffle = true}},
                                  TensorLoader{val, {.batch_size = 256}});

  const Tensor weights = torch::nn::utils::parameters_to_vector(model.parameters()) * std::exp2(bits);
  fmt::print("weights_off_grid {}\nr2 {:.4f}\n", weights.frac().count_nonzero().item<int>(), result.metrics.at("r2"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
