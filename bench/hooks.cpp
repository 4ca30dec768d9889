// What hooks cost: time and instructions per step of `fit` around a step that does nothing. Each callback has
// on_train_batch_start and on_train_batch_end. `absent` has callbacks with no hook on the step path.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/fulmen.hpp>

#include "support/instructions.hpp"
#include "support/timing.hpp"

namespace {

using fulmen::RunContext;

struct Empty : fulmen::Module {
  static constexpr bool automatic_optimization = false;
  torch::Tensor weight = register_parameter("weight", torch::zeros(1));

  void training_step(std::int64_t batch, auto& /*optimizers*/) { benchmark::DoNotOptimize(batch); }
  auto configure_optimizers() { return fulmen::optim::SGD{parameters(), {.lr = 0.1}}; }
};

struct Counter {
  std::int64_t calls = 0;
  void on_train_batch_start(RunContext& /*run*/) { benchmark::DoNotOptimize(++calls); }
  void on_train_batch_end(RunContext& /*run*/) { benchmark::DoNotOptimize(++calls); }
};

struct Absent {
  std::int64_t calls = 0;
  void on_fit_end() { benchmark::DoNotOptimize(++calls); }
};

struct Interface {
  virtual ~Interface() = default;
  virtual void start(RunContext& run) = 0;
  virtual void end(RunContext& run) = 0;
};

struct Implementation : Interface {
  Counter counter;
  // Or the compiler, which here sees the only implementation, would call it directly.
  [[gnu::noinline]] void start(RunContext& run) override { counter.on_train_batch_start(run); }
  [[gnu::noinline]] void end(RunContext& run) override { counter.on_train_batch_end(run); }
};

struct ThroughVirtual {
  std::vector<std::unique_ptr<Interface>> callbacks;
  explicit ThroughVirtual(std::int64_t count) {
    while (std::ssize(callbacks) < count) callbacks.push_back(std::make_unique<Implementation>());
  }
  void on_train_batch_start(RunContext& run) {
    for (const auto& callback : callbacks) callback->start(run);
  }
  void on_train_batch_end(RunContext& run) {
    for (const auto& callback : callbacks) callback->end(run);
  }
};

struct ThroughFunction {
  std::vector<std::function<void(RunContext&)>> starts;
  std::vector<std::function<void(RunContext&)>> ends;
  explicit ThroughFunction(std::int64_t count)
      : starts(static_cast<std::size_t>(count),
               [counter = Counter{}](RunContext& run) mutable { counter.on_train_batch_start(run); }),
        ends(static_cast<std::size_t>(count),
             [counter = Counter{}](RunContext& run) mutable { counter.on_train_batch_end(run); }) {}
  void on_train_batch_start(RunContext& run) {
    for (const auto& hook : starts) hook(run);
  }
  void on_train_batch_end(RunContext& run) {
    for (const auto& hook : ends) hook(run);
  }
};

/// Counts up to `steps`, and sets a mark at two of them.
struct Steps {
  std::int64_t steps;
  std::int64_t first_mark = -1;
  std::int64_t second_mark = -1;
  std::int64_t step = 0;

  std::optional<std::int64_t> operator()() {
    if (step == first_mark || step == second_mark) bench::mark();
    return step < steps ? std::optional{step++} : std::nullopt;
  }
};

void measure(benchmark::State& state, auto... callbacks) {
  constexpr std::int64_t steps = 1'000'000;
  Empty model;
  auto trainer = fulmen::Trainer<>{{.max_epochs = 1}}.with(std::move(callbacks)...);
  const auto fit = [&](Steps source) { trainer.fit(model, fulmen::Generate{source}); };
  double fastest = std::numeric_limits<double>::infinity();  // at this scale, all else that runs only adds
  for ([[maybe_unused]] auto turn : state) fastest = std::min(fastest, bench::cpu_seconds([&] { fit({steps}); }));
  state.counters["ns_per_step"] = fastest * 1e9 / steps;

  // The difference between 20 steps and 10 is free of what the marks themselves take.
  const auto ten = bench::count_instructions([&] { fit({40, 10, 20}); });
  const auto twenty = bench::count_instructions([&] { fit({40, 10, 30}); });
  if (ten && twenty) state.counters["instructions"] = static_cast<double>(*twenty - *ten) / 10;
}

template <class Callback, std::size_t count>
void compiled(benchmark::State& state) {
  std::apply([&](auto... callbacks) { measure(state, callbacks...); }, std::array<Callback, count>{});
}

template <class Adapter>
void indirect(benchmark::State& state) {
  measure(state, Adapter{state.range()});
}

BENCHMARK(compiled<Counter, 0>)->Name("fulmen/0");
BENCHMARK(compiled<Counter, 1>)->Name("fulmen/1");
BENCHMARK(compiled<Counter, 10>)->Name("fulmen/10");
BENCHMARK(compiled<Absent, 10>)->Name("absent/10");
BENCHMARK(indirect<ThroughVirtual>)->Name("virtual")->Arg(0)->Arg(1)->Arg(10);
BENCHMARK(indirect<ThroughFunction>)->Name("std::function")->Arg(0)->Arg(1)->Arg(10);

}  // namespace

BENCHMARK_MAIN();
