// One epoch of `fit` against loops written by hand. The contenders take turns, and ratios are taken within a turn.

#include <map>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include "support/run.hpp"
#include "support/timing.hpp"
#include "support/workloads.hpp"

namespace {

using bench::Perceptron;
using bench::Workload;

/// fulmen's loader and optimizer, with no trainer and no logging.
void bare_loop(Perceptron& model, const Workload& workload) {
  auto optimizer = model.configure_optimizers();
  for (const auto& [inputs, labels] : workload.loader()) {
    const auto loss = model.loss(inputs, labels);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
  }
}

void fit(Perceptron& model, const Workload& workload) {
  fulmen::Trainer<>{{.max_epochs = 1}}.fit(model, workload.loader());
}

void training(benchmark::State& state, Workload (*make)()) {
  const Workload workload = make();
  std::map<std::string, std::vector<double>> turns;
  const auto microseconds_per_step = [&](const std::string& name, auto train) {
    Perceptron model{workload};
    const double seconds = bench::cpu_seconds([&] { train(model, workload); });
    const torch::NoGradGuard no_grad;
    turns[name + "_loss"].push_back(
        model.loss(workload.inputs.narrow(0, 0, 1024), workload.labels.narrow(0, 0, 1024)).item<double>());
    return turns[name + "_us"].emplace_back(seconds * 1e6 / static_cast<double>(workload.steps()));
  };
  for ([[maybe_unused]] auto turn : state) {
    const double hand =
        microseconds_per_step("hand", [](Perceptron& model, const Workload& data) { bench::hand_loop(model, data); });
    const double bare = microseconds_per_step("bare", bare_loop);
    const double trainer = microseconds_per_step("fit", fit);
    turns["hand/fit"].push_back(hand / trainer);
    turns["fit/bare"].push_back(trainer / bare);
  }
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
}

BENCHMARK_CAPTURE(training, tiny, bench::tiny)->Iterations(31)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(training, mlp, bench::mlp)->Iterations(11)->Unit(benchmark::kMillisecond);

}  // namespace

int main(int argc, char** argv) { return bench::run_on_one_thread(argc, argv); }
