// What the guard against NaN adds to a step. A run with it and one without take turns on the same batches.

#include <string>
#include <vector>

#include <benchmark/benchmark.h>

#include <fulmen/compile.hpp>

#include "support/learner.hpp"
#include "support/timing.hpp"

namespace {

using fulmen::NonFinite;

template <class Strategy>
void guard(benchmark::State& state, const std::string& workload, std::size_t steps_per_turn) {
  const bench::Task task = bench::task_named(workload);
  torch::set_num_threads(1);
  std::vector<bench::Batch> batches;
  for (const bench::Batch& batch : task.data.loader()) {
    if (batches.size() < steps_per_turn) batches.push_back(batch);
  }
  bench::Learner guarded_model{task};
  bench::Learner plain_model{task};
  fulmen::Trainer<fulmen::Cpu, Strategy> guarded_trainer{{.on_non_finite = NonFinite::guard}};
  fulmen::Trainer<fulmen::Cpu, Strategy> plain_trainer{{.on_non_finite = NonFinite::warn}};
  auto guarded = guarded_trainer.start(guarded_model);
  auto plain = plain_trainer.start(plain_model);
  const auto seconds_of = [&](auto& run) {
    return bench::wall_seconds([&] {
      for (const bench::Batch& batch : batches) run.step(batch);
    });
  };
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    const double without = seconds_of(plain);
    ratios.push_back(seconds_of(guarded) / without);
  }
  state.counters["guard/warn"] = bench::median(ratios);
}

constexpr auto eager = guard<fulmen::SingleDevice>;
constexpr auto compiled = guard<fulmen::Compiled>;

BENCHMARK_CAPTURE(eager, tiny, "tiny", 200)->Iterations(51);
BENCHMARK_CAPTURE(eager, mlp, "mlp", 30)->Iterations(51);
BENCHMARK_CAPTURE(eager, conv, "conv", 10)->Iterations(51);
BENCHMARK_CAPTURE(eager, transformer, "transformer", 30)->Iterations(51);
BENCHMARK_CAPTURE(eager, atari, "atari", 2)->Iterations(31);
BENCHMARK_CAPTURE(compiled, tiny, "tiny", 200)->Iterations(51);
BENCHMARK_CAPTURE(compiled, mlp, "mlp", 30)->Iterations(51);
BENCHMARK_CAPTURE(compiled, conv, "conv", 10)->Iterations(51);
BENCHMARK_CAPTURE(compiled, transformer, "transformer", 30)->Iterations(51);
BENCHMARK_CAPTURE(compiled, atari, "atari", 2)->Iterations(31);

}  // namespace

BENCHMARK_MAIN();
