// What lies around the loop: DataLoader against LibTorch's, the cost of the bar and the loggers, and long runs.

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <optional>
#include <vector>

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <fulmen/base/os/memory.hpp>

#include "support/run.hpp"
#include "support/timing.hpp"
#include "support/workloads.hpp"

namespace {

using bench::Batch;
using bench::cpu_seconds;
using bench::median;
using torch::Tensor;

/// A progress bar that redraws as often as on a terminal, and both loggers, writing to a folder that goes with them.
struct Outputs {
  std::filesystem::path folder = std::filesystem::temp_directory_path() / fmt::format("fulmen-bench-{}", ::getpid());
  std::FILE* screen = std::tmpfile();

  ~Outputs() {
    std::fclose(screen);
    std::filesystem::remove_all(folder);
  }

  auto trainer(const fulmen::TrainerOptions& options) const {
    return fulmen::Trainer<>{options}.with(
        fulmen::ProgressBar{{.refresh = std::chrono::milliseconds{100}, .stream = screen}}, fulmen::CsvLogger{folder},
        fulmen::TensorBoardLogger{folder});
  }
};

/// As many images as Fashion-MNIST has, perhaps mirrored and normalized as an augmentation would.
struct Images : torch::data::Dataset<Images> {
  Tensor pixels = torch::rand({60'000, 28, 28});
  Tensor labels = torch::randint(10, {60'000});
  bool augment = false;

  torch::data::Example<> get(std::size_t index) override {
    const Tensor image = pixels[static_cast<std::int64_t>(index)];
    return {augment ? image.flip(1).sub(0.5).div(0.25) : image, labels[static_cast<std::int64_t>(index)]};
  }
  std::optional<std::size_t> size() const override { return pixels.size(0); }
};

void loading(benchmark::State& state) {
  const std::int64_t workers = state.range(0);
  Images images;
  images.augment = state.range(1) != 0;
  images.pixels = images.pixels.slice(0, 0, state.range(2));
  const auto theirs = torch::data::make_data_loader(images.map(torch::data::transforms::Stack<>{}),
                                                    torch::data::DataLoaderOptions{64}.workers(workers));
  const fulmen::DataLoader ours{images, {.batch_size = 64, .num_workers = workers, .shuffle = true}};
  const auto wall_seconds = [](auto& loader) {
    const auto start = std::chrono::steady_clock::now();
    for (auto& batch : loader) benchmark::DoNotOptimize(batch);
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
  };
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    const double libtorch = wall_seconds(*theirs);
    ratios.push_back(libtorch / wall_seconds(ours));
  }
  state.counters["libtorch/fulmen"] = median(ratios);
}

/// Two runs on `tiny` take turns of 50 steps, which is the default logging interval. Sums, since a redraw is rare.
void logging(benchmark::State& state) {
  const bench::Workload workload = bench::tiny();
  std::vector<Batch> batches;
  for (const Batch& batch : workload.loader()) {
    if (batches.size() < 50) batches.push_back(batch);
  }
  const Outputs outputs;
  bench::Perceptron silent_model{workload};
  bench::Perceptron logged_model{workload};
  fulmen::Trainer<> silent_trainer;
  auto logged_trainer = outputs.trainer({});
  auto silent = silent_trainer.start(silent_model);
  auto logged = logged_trainer.start(logged_model);
  const auto seconds = [&](auto& run) {
    return cpu_seconds([&] {
      for (const Batch& batch : batches) run.step(batch);
    });
  };
  double without = 0;
  double with = 0;
  for ([[maybe_unused]] auto turn : state) {
    without += seconds(silent);
    with += seconds(logged);
  }
  state.counters["logged/silent"] = with / without;
}

/// Logs and does little else, so that any growth shows.
struct Chatter : fulmen::Module {
  Tensor weight = register_parameter("weight", torch::zeros({}));
  std::vector<double> resident, clock;

  std::optional<Tensor> training_step(const Tensor& batch) {
    log("number", weight * 2, {.on_epoch = true, .on_step = true});
    log("metric", fulmen::metrics::mean(batch), {.on_epoch = true});
    return std::nullopt;
  }
  void on_train_epoch_end() {
    resident.push_back(fulmen::detail::in_mib(fulmen::detail::resident_bytes().value_or(0)));
    clock.push_back(static_cast<double>(std::clock()));
  }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
};

/// 1000 epochs of 1000 steps, each of which goes to both loggers. It compares the last 100 epochs with the first.
void million_steps(benchmark::State& state) {
  const Outputs outputs;
  Chatter model;
  for ([[maybe_unused]] auto turn : state) {
    outputs.trainer({.log_every_n_steps = 1, .max_epochs = 1000}).fit(model, fulmen::TensorLoader{torch::rand({1000})});
  }
  state.counters["mib_after_10k"] = model.resident.at(9);
  state.counters["mib_after_1M"] = model.resident.back();
  state.counters["late/early"] =
      (model.clock.at(999) - model.clock.at(899)) / (model.clock.at(100) - model.clock.at(0));
}

/// One epoch of 60,000 rows against ten of 6,000.
void tenfold_data(benchmark::State& state) {
  const bench::Workload large = bench::tiny();
  bench::Workload small = large;
  small.inputs = large.inputs.slice(0, 0, 6000);
  small.labels = large.labels.slice(0, 0, 6000);
  const Outputs outputs;
  const auto seconds_per_step = [&](const bench::Workload& workload, std::int64_t epochs) {
    bench::Perceptron model{workload};
    return cpu_seconds([&] { outputs.trainer({.max_epochs = epochs}).fit(model, workload.loader()); }) /
           static_cast<double>(epochs * workload.steps());
  };
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    const double on_small = seconds_per_step(small, 10);
    ratios.push_back(seconds_per_step(large, 1) / on_small);
  }
  state.counters["large/small"] = median(ratios);
}

/// A `CsvLogger` that gets a new name at each step. The file grows with the square of their number, so four times the
/// names may take sixteen times as long.
void new_names(benchmark::State& state) {
  const auto seconds_for = [](int names) {
    const Outputs outputs;
    Chatter model;
    auto trainer = outputs.trainer({});
    const auto start = std::chrono::steady_clock::now();
    auto run = trainer.start(model);
    for (int name = 0; name < names; ++name) {
      run.log(fmt::format("name{}", name), name);
      run.step(torch::ones({1}));
    }
    run.finish();
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
  };
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    const double few = seconds_for(500);
    ratios.push_back(seconds_for(2000) / few);
    state.counters["seconds_for_500"] = few;
  }
  state.counters["2000/500"] = median(ratios);
}

BENCHMARK(loading)
    ->ArgNames({"workers", "augment", "images"})
    ->ArgsProduct({{0, 2}, {0, 1}, {60'000}})
    ->Iterations(11)
    ->Unit(benchmark::kMillisecond);
BENCHMARK(loading)
    ->ArgNames({"workers", "augment", "images"})
    ->ArgsProduct({{2}, {0, 1}, {256, 1024}})
    ->Iterations(501)
    ->Unit(benchmark::kMillisecond);
BENCHMARK(new_names)->Iterations(5)->Unit(benchmark::kMillisecond);
BENCHMARK(logging)->Iterations(500)->Unit(benchmark::kMillisecond);
BENCHMARK(million_steps)->Iterations(1)->Unit(benchmark::kSecond);
BENCHMARK(tenfold_data)->Iterations(9)->Unit(benchmark::kMillisecond);

}  // namespace

int main(int argc, char** argv) { return bench::run_on_one_thread(argc, argv); }
