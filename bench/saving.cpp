// How long a save holds training up, beside a memcpy of as many bytes into memory that is in use already. The state is
// 768 MiB: 16 matrices and Adam's moments. Files go to the temporary folder.

#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "../tests/support/temp_dir.hpp"
#include "support/timing.hpp"

namespace {

using namespace fulmen;
using Clock = std::chrono::steady_clock;

constexpr std::int64_t layers = 16;
constexpr std::int64_t width = 2048;

struct Wide : Module {
  Wide() {
    for (int layer = 0; layer < layers; ++layer) net->push_back(torch::nn::Linear{width, width});
  }
  torch::Tensor training_step(const torch::Tensor& batch) { return net->forward(batch).square().mean(); }
  auto configure_optimizers() { return optim::Adam{parameters()}; }
  void on_train_batch_end() { before_saving = Clock::now(); }

  torch::nn::Sequential net = register_module("net", torch::nn::Sequential{});
  Clock::time_point before_saving;
};

void stall(benchmark::State& state, bool in_background) {
  const support::TempDir dir;
  const std::vector<char> source(3 * layers * width * width * sizeof(float), 1);
  std::vector<char> target(source.size(), 2);
  Wide model;
  auto trainer = Trainer<>{}.with(
      ModelCheckpoint{{.dirpath = dir.path(), .every_n_train_steps = 10, .in_background = in_background}});
  auto run = trainer.start(model);
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    for (int step = 1; step < 10; ++step) run.step(torch::ones({2, width}));
    const double copy = bench::wall_seconds(
        [&] { benchmark::DoNotOptimize(std::memcpy(target.data(), source.data(), source.size())); });
    run.step(torch::ones({2, width}));
    const double seconds = std::chrono::duration<double>{Clock::now() - model.before_saving}.count();
    state.SetIterationTime(seconds);
    ratios.push_back(seconds / copy);
    // A real run has more steps between its saves.
    const auto files = [&] { return std::distance(std::filesystem::directory_iterator{dir.path()}, {}); };
    while (!exists(callback<ModelCheckpoint>(trainer).best_model_path()) || files() > 1)
      std::this_thread::sleep_for(std::chrono::milliseconds{50});
  }
  state.counters["first/memcpy"] = ratios.front();
  state.counters["median/memcpy"] = bench::median(ratios);
}

BENCHMARK_CAPTURE(stall, in_background, true)->Iterations(5)->UseManualTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(stall, at_once, false)->Iterations(3)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
