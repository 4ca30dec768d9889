// Samples per second on one GPU, beside PyTorch on the same work (training.py). The contenders take turns, and ratios
// are taken within a turn. Without a GPU it runs on the CPU, which shows only that it works.

#include <chrono>
#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/base/os/environment.hpp>
#include <fulmen/capture.hpp>
#include <fulmen/comm/launch.hpp>

#include "../../tests/support/temp_dir.hpp"
#include "../support/timing.hpp"

namespace {

using namespace fulmen;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;

struct Work {
  std::int64_t batch_size;
  std::int64_t steps;  ///< Timed, after as many that are not.
  bool is_half;        ///< In float16 with clipping, and the data on the host. Otherwise it is on the device.
  std::vector<std::int64_t> widths;
};

struct Perceptron : Module {
  explicit Perceptron(const std::vector<std::int64_t>& widths) {
    for (std::size_t i = 1; i < widths.size(); ++i) {
      if (i > 1) net->push_back(torch::nn::ReLU{});
      net->push_back(torch::nn::Linear{widths[i - 1], widths[i]});
    }
  }

  torch::Tensor training_step(const Batch& batch) {
    return torch::nn::functional::cross_entropy(net->forward(std::get<0>(batch)), std::get<1>(batch));
  }
  auto configure_optimizers() { return optim::AdamW{parameters(), {.lr = 1e-3}}; }

  void on_train_epoch_end() {
    if (device().is_cuda()) torch::cuda::synchronize();
    ends.push_back(std::chrono::steady_clock::now());
  }

  torch::nn::Sequential net = register_module("net", torch::nn::Sequential{});
  std::vector<std::chrono::steady_clock::time_point> ends;
};

template <class Strategy, class Precision>
double fit(const Work& work) {
  Perceptron model{work.widths};
  Trainer<AutoDevice, Strategy, Precision> trainer{{.gradient_clip_val = work.is_half ? 1.0 : 0.0, .max_epochs = 2}};
  const c10::Device place = work.is_half ? c10::kCPU : trainer.accelerator().device();
  const std::int64_t rows = work.steps * work.batch_size;
  const Batch data{torch::randn({rows, work.widths.front()}, place),
                   torch::randint(work.widths.back(), {rows}, torch::kLong).to(place)};
  trainer.fit(model, TensorLoader{data, {.batch_size = work.batch_size, .shuffle = true}});
  return static_cast<double>(rows) / std::chrono::duration<double>{model.ends[1] - model.ends[0]}.count();
}

double pytorch(const Work& work) {
  std::vector<std::string> command{fulmen::detail::environment_variable("FULMEN_TORCH_PYTHON"),
                                   FULMEN_SOURCE_DIR "/bench/gpu/training.py"};
  const bool on_gpu = AutoDevice{}.device(0).is_cuda();  // both sides take the same device, or fail
  for (const std::int64_t number : {std::int64_t{on_gpu}, work.batch_size, work.steps, std::int64_t{work.is_half}})
    command.push_back(std::to_string(number));
  for (const std::int64_t width : work.widths) command.push_back(std::to_string(width));
  const support::TempDir logs;
  launch_command(command, {.log_dir = logs.path(), .processes = 1, .time_limit = std::chrono::minutes{5}});
  std::ifstream log{logs / "rank0.log"};
  std::string last;
  for (std::string line; std::getline(log, line);) last = line;
  return std::stod(last);
}

void gpu(benchmark::State& state, const Work& work) {
  state.SetLabel(AutoDevice{}.device(0).str());
  std::map<std::string, std::vector<double>> turns;
  for ([[maybe_unused]] auto turn : state) {
    const double theirs = turns["pytorch"].emplace_back(pytorch(work));
    const auto add = [&](const std::string& name, double ours) {
      turns[name].push_back(ours);
      turns[name + "/pytorch"].push_back(ours / theirs);
    };
    add("eager", work.is_half ? fit<SingleDevice, Fp16Mixed>(work) : fit<SingleDevice, Fp32>(work));
    if (!work.is_half) add("captured", fit<Captured, Fp32>(work));
  }
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
}

BENCHMARK_CAPTURE(gpu, small, Work{64, 1000, false, {784, 256, 128, 10}})->Iterations(3);
BENCHMARK_CAPTURE(gpu, small_float16, Work{64, 1000, true, {784, 256, 128, 10}})->Iterations(3);
BENCHMARK_CAPTURE(gpu, wide_float16, Work{1024, 200, true, {1024, 4096, 4096, 4096, 10}})->Iterations(3);

}  // namespace

BENCHMARK_MAIN();
