// What an MlflowLogger costs a fit, with a real server behind 50 ms of latency. Fits with and without it take turns.

#include <cstdint>
#include <optional>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "../tests/support/mlflow.hpp"
#include "support/timing.hpp"

namespace {

using namespace fulmen;

struct Mlp : Module {
  torch::nn::Sequential net = register_module(
      "net", torch::nn::Sequential{torch::nn::Linear{256, 256}, torch::nn::ReLU{}, torch::nn::Linear{256, 10}});

  torch::Tensor training_step(const torch::Tensor& batch) {
    const torch::Tensor loss = net->forward(batch).sub(batch.slice(1, 0, 10)).square().mean();
    for (const char* name : {"loss", "a", "b", "c", "d"}) log(name, loss);
    return loss;
  }
  auto configure_optimizers() { return optim::Adam{parameters()}; }
};

void tracked(benchmark::State& state) {
  if (support::mlflow_server().empty()) {
    state.SkipWithError("no MLflow server runs. ./dev bench starts one.");
    return;
  }
  const support::Relay relay{FULMEN_PYTHON, {"--latency", "0.05"}};
  torch::set_num_threads(1);  // the server needs the other core
  const TensorLoader data{torch::rand({12'800, 256}), {.batch_size = 128}};
  const auto seconds_with = [&](std::optional<MlflowLogger> logger) {
    seed_everything(1);
    Mlp model;
    auto trainer = Trainer<>{{.log_every_n_steps = state.range(0), .max_steps = 20'000}}.with(std::move(logger));
    return bench::wall_seconds([&] { trainer.fit(model, data); });
  };
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    const double alone = seconds_with(std::nullopt);
    const double seconds = seconds_with(MlflowLogger{{.tracking_uri = relay.uri()}});
    state.SetIterationTime(seconds);
    ratios.push_back(seconds / alone);
  }
  state.counters["time/without"] = bench::median(ratios);
}

BENCHMARK(tracked)->ArgName("log_every")->Arg(50)->Iterations(5)->UseManualTime()->Unit(benchmark::kSecond);

}  // namespace

BENCHMARK_MAIN();
