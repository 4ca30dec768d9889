// How saving grows with the number of files and of tensors. Linear growth gives ratios near 10. Files go to the
// temporary folder.

#include <cstdint>
#include <filesystem>
#include <string>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "../tests/support/temp_dir.hpp"
#include "support/timing.hpp"

namespace {

using namespace fulmen;

struct ManyTensors : Module {
  explicit ManyTensors(std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) register_parameter("weight" + std::to_string(i), torch::ones(2));
  }
  torch::Tensor training_step(const torch::Tensor& batch) { return torch::cat(parameters()).sum() * batch.sum(); }
  auto configure_optimizers() { return optim::Adam{parameters()}; }
};

struct Cost {
  double seconds;
  double bytes = 0;
};

/// Each step is saved twice, and one of the two savers keeps all its files.
Cost cost_of(std::int64_t tensors, std::int64_t steps) {
  const support::TempDir dir;
  ManyTensors model{tensors};
  auto trainer = Trainer<>{{.max_epochs = 1}}.with(
      WeightAveraging{{.decay = 0.9}},
      ModelCheckpoint{{.dirpath = dir.path() / "all", .every_n_train_steps = 1, .save_top_k = -1}},
      ModelCheckpoint{{.dirpath = dir.path() / "newest", .every_n_train_steps = 1, .monitor = "step"}});
  Cost cost{bench::cpu_seconds([&] { trainer.fit(model, TensorLoader{torch::ones(steps), {.batch_size = 1}}); })};
  for (const auto& file : std::filesystem::directory_iterator{dir.path() / "all"})
    cost.bytes += static_cast<double>(file.file_size());
  return cost;
}

void growth(benchmark::State& state, std::int64_t tensors, std::int64_t steps, bool of_files) {
  cost_of(1, 1);  // LibTorch's own start does not count
  for ([[maybe_unused]] auto turn : state) {
    const Cost small = cost_of(tensors, steps);
    const Cost large = of_files ? cost_of(tensors, 10 * steps) : cost_of(10 * tensors, steps);
    state.counters["time"] = large.seconds / small.seconds;
    state.counters["bytes"] = large.bytes / small.bytes;
  }
}

BENCHMARK_CAPTURE(growth, files, 1, 200, true)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(growth, tensors, 1000, 3, false)->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
