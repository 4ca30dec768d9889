// What ordinary habits of a step's code leave of Compiled's gain. The strategies take turns on the same batches, on one
// thread, and each figure is the median of ratios taken within a turn.

#include <cstdint>
#include <functional>
#include <sstream>
#include <tuple>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/base/os/memory.hpp>
#include <fulmen/compile.hpp>

#include "support/run.hpp"
#include "support/timing.hpp"

namespace {

using torch::Tensor;
using Batch = std::tuple<Tensor, Tensor>;
using T = const Tensor&;
using torch::nn::functional::cross_entropy;

/// A perceptron of 16-64-64-4, whose loss is chosen at run time.
struct Perceptron : fulmen::Module {
  using Loss = Tensor (*)(Perceptron&, T x, T labels);

  Perceptron(Loss loss, torch::Dtype type) : loss{loss} { to(type); }

  Loss loss;
  torch::nn::Linear first = register_module("first", torch::nn::Linear{16, 64});
  torch::nn::Linear second = register_module("second", torch::nn::Linear{64, 64});
  torch::nn::Linear head = register_module("head", torch::nn::Linear{64, 4});

  Tensor hidden(T x) { return second(first(x).relu()); }
  Tensor logits(T x) { return head(hidden(x).relu()); }
  Tensor training_step(const Batch& batch) { return loss(*this, get<0>(batch), get<1>(batch)); }
  auto configure_optimizers() { return fulmen::optim::AdamW{parameters(), {.lr = 1e-4}}; }
};

struct Swish : torch::autograd::Function<Swish> {
  static Tensor forward(torch::autograd::AutogradContext* context, T x) {
    context->save_for_backward({x});
    return x * x.sigmoid();
  }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context, const std::vector<Tensor>& gradients) {
    const Tensor x = context->get_saved_variables()[0];
    const Tensor gate = x.sigmoid();
    return {gradients[0] * gate * (1 + (x * (1 - gate)))};
  }
};

Tensor plain(Perceptron& self, T x, T labels) { return cross_entropy(self.logits(x), labels); }

Tensor item(Perceptron& self, T x, T labels) {
  Tensor loss = plain(self, x, labels);
  benchmark::DoNotOptimize(loss.item<double>());
  return loss;
}

Tensor printing(Perceptron& self, T x, T labels) {
  Tensor loss = plain(self, x, labels);
  std::ostringstream{} << loss;
  return loss;
}

Tensor branch(Perceptron& self, T x, T labels) {
  const Tensor logits = self.logits(x);
  return cross_entropy((logits.mean() > 0).item<bool>() ? logits * 0.5 : logits, labels);
}

Tensor multinomial(Perceptron& self, T x, T labels) {
  const Tensor logits = self.logits(x);
  const Tensor actions = logits.softmax(1).multinomial(1);
  return -(logits.log_softmax(1).gather(1, actions) * (actions == labels.unsqueeze(1))).mean();
}

Tensor bernoulli(Perceptron& self, T x, T labels) {
  const Tensor logits = self.logits(x);
  return cross_entropy(logits * logits.detach().sigmoid().bernoulli(), labels);
}

Tensor mask(Perceptron& self, T x, T labels) {
  const Tensor logits = self.logits(x);
  const Tensor chosen = logits.select(1, 0) > logits.select(1, 0).mean();
  return cross_entropy(logits.index({chosen}), labels.index({chosen}));
}

Tensor custom_function(Perceptron& self, T x, T labels) {
  return cross_entropy(self.head(Swish::apply(self.hidden(x))), labels);
}

Tensor complex_product(Perceptron& self, T x, T labels) {
  const Tensor early = self.first(x);
  const Tensor late = self.second(early.relu());
  return cross_entropy(self.head((torch::complex(early, late) * torch::complex(late, early + 1)).abs()), labels);
}

void habit(benchmark::State& state, Perceptron::Loss loss, torch::Dtype type = torch::kFloat, bool is_ragged = false) {
  std::vector<Batch> batches;
  for (std::int64_t step = 0; step < 97; ++step) {
    const std::int64_t rows = is_ragged ? 16 + (step * 37 % 97) : 64;
    batches.emplace_back(torch::randn({rows, 16}, type), torch::randint(4, {rows}));
  }
  Perceptron eager_model{loss, type};
  Perceptron compiled_model{loss, type};
  fulmen::Trainer<> eager_trainer;
  fulmen::Trainer<fulmen::Cpu, fulmen::Compiled> compiled_trainer;
  auto eager = eager_trainer.start(eager_model);
  auto compiled = compiled_trainer.start(compiled_model);
  const auto microseconds_of = [&](auto& run) {
    return 1e6 / static_cast<double>(batches.size()) * bench::cpu_seconds([&] {
             for (const Batch& batch : batches) run.step(batch);
           });
  };
  std::vector<double> times;
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state)
    ratios.push_back(microseconds_of(eager) / times.emplace_back(microseconds_of(compiled)));
  const fulmen::CompiledStats& stats = compiled_trainer.accelerator().strategy().stats();
  state.counters["Compiled_us"] = bench::median(times);
  state.counters["SingleDevice/Compiled"] = bench::median(ratios);
  state.counters["eager_steps"] = static_cast<double>(stats.eager);
  state.counters["recordings"] = static_cast<double>(stats.recorded);
}

/// A potential in which atoms pass messages along their pairs. A pair's weight of 0 makes it padding.
struct Potential {
  torch::nn::Linear filter{16, 64};
  torch::nn::Linear mix{64, 64};
  torch::nn::Linear head{64, 1};
  Tensor centers = torch::linspace(0, 3, 16);

  Tensor operator()(T given, T from, T to, T weights) {
    const torch::AutoGradMode gradients{true};
    const Tensor positions = given.clone().requires_grad_();
    const Tensor distances = ((positions.index({from}) - positions.index({to})).square().sum(1, true) + 0.01).sqrt();
    const Tensor filters = torch::silu(filter((-(distances - centers).square()).exp())) * weights;
    Tensor atoms = torch::ones({given.size(0), 64});
    for (int round = 0; round < 2; ++round)
      atoms = mix(torch::zeros_like(atoms).index_add(0, to, atoms.index({from}) * filters)).tanh();
    return -torch::autograd::grad({head(atoms).sum()}, {positions})[0];
  }
};

/// Forces on molecules of 19 to 21 atoms and 280 to 300 pairs, against the same padded to the largest.
void molecules(benchmark::State& state) {
  std::vector<std::vector<Tensor>> ragged;
  std::vector<std::vector<Tensor>> padded;
  for (std::int64_t i = 0; i < 63; ++i) {
    const std::int64_t atoms = 19 + (i % 3);
    const std::int64_t pairs = 280 + (i * 8 % 21);
    const auto& own = ragged.emplace_back(std::vector{torch::randn({atoms, 3}), torch::randint(atoms, {pairs}),
                                                      torch::randint(atoms, {pairs}), torch::ones({pairs, 1})});
    padded.push_back({torch::pad(own[0], {0, 0, 0, 21 - atoms}), torch::pad(own[1], {0, 300 - pairs}),
                      torch::pad(own[2], {0, 300 - pairs}), torch::pad(own[3], {0, 0, 0, 300 - pairs})});
  }
  const auto for_ragged = fulmen::compile(Potential{});
  const auto for_padded = for_ragged;  // NOLINT(performance-unnecessary-copy-initialization): it records for itself
  const auto microseconds_of = [](const auto& forces, const auto& all) {
    return 1e6 / static_cast<double>(all.size()) * bench::cpu_seconds([&] {
             for (const auto& molecule : all) forces(molecule[0], molecule[1], molecule[2], molecule[3]);
           });
  };
  std::vector<double> times;
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state)
    ratios.push_back(microseconds_of(for_padded, padded) / times.emplace_back(microseconds_of(for_ragged, ragged)));
  state.counters["ragged_us"] = bench::median(times);
  state.counters["padded/ragged"] = bench::median(ratios);
  state.counters["recordings"] = static_cast<double>(for_ragged.stats().recorded);
}

double resident_mib() { return fulmen::detail::in_mib(fulmen::detail::resident_bytes().value_or(0)); }

/// The process's memory after 1,000 different shapes, and after 10,000.
void shapes(benchmark::State& state) {
  const auto forces = fulmen::compile(Potential{});
  for ([[maybe_unused]] auto turn : state) {
    for (std::int64_t i = 0; i < 10'000; ++i) {
      const std::int64_t atoms = 10 + (i % 50);
      const std::int64_t pairs = 200 + (i / 50 * 73 % 200);
      forces(torch::randn({atoms, 3}), torch::randint(atoms, {pairs}), torch::randint(atoms, {pairs}),
             torch::ones({pairs, 1}));
      if (i + 1 == 1000) state.counters["MiB_after_1000"] = resident_mib();
    }
    state.counters["MiB_after_10000"] = resident_mib();
  }
  state.counters["eager_calls"] = static_cast<double>(forces.stats().eager);
  state.counters["recordings"] = static_cast<double>(forces.stats().recorded);
}

/// The first step of 2,000 operations, and one of 20,000. Linear growth gives a ratio near 10.
void recording(benchmark::State& state, bool reads) {
  static std::int64_t rounds = 0;
  static bool has_reads = false;
  const auto chain = [](Perceptron& self, T x, T labels) {
    Tensor hidden = self.first(x);
    for (std::int64_t i = 0; i < rounds; ++i) {
      hidden = (self.second(hidden).tanh() * 0.5).add_(0.125);
      if (has_reads && i % 10 == 0) benchmark::DoNotOptimize(hidden.mean().item<double>());
    }
    return cross_entropy(self.head(hidden), labels);
  };
  const auto seconds_for = [&](std::int64_t operations) {
    std::tie(rounds, has_reads) = std::pair{operations / 5, reads};
    Perceptron model{chain, torch::kFloat};
    fulmen::Trainer<fulmen::Cpu, fulmen::Compiled> trainer;
    auto run = trainer.start(model);
    return bench::cpu_seconds([&] { run.step(Batch{torch::randn({8, 16}), torch::randint(4, {8})}); });
  };
  seconds_for(10);  // LibTorch's own start does not count
  for ([[maybe_unused]] auto turn : state) {
    const double shorter = seconds_for(2000);
    state.counters["seconds"] = seconds_for(20'000);
    state.counters["time"] = state.counters["seconds"] / shorter;
  }
}

BENCHMARK_CAPTURE(habit, plain, plain)->Iterations(31);
BENCHMARK_CAPTURE(habit, item, item)->Iterations(31);
BENCHMARK_CAPTURE(habit, printing, printing)->Iterations(31);
BENCHMARK_CAPTURE(habit, branch, branch)->Iterations(31);
BENCHMARK_CAPTURE(habit, multinomial, multinomial)->Iterations(31);
BENCHMARK_CAPTURE(habit, bernoulli, bernoulli)->Iterations(31);
BENCHMARK_CAPTURE(habit, mask, mask)->Iterations(31);
BENCHMARK_CAPTURE(habit, ragged, plain, torch::kFloat, true)->Iterations(31);
BENCHMARK_CAPTURE(habit, custom_function, custom_function)->Iterations(31);
BENCHMARK_CAPTURE(habit, complex, complex_product)->Iterations(31);
BENCHMARK_CAPTURE(habit, float64, plain, torch::kDouble)->Iterations(31);
BENCHMARK(molecules)->Iterations(31);
BENCHMARK(shapes)->Iterations(1);
BENCHMARK_CAPTURE(recording, plain, false)->Iterations(1);
BENCHMARK_CAPTURE(recording, with_reads, true)->Iterations(1);

}  // namespace

int main(int argc, char** argv) { return bench::run_on_one_thread(argc, argv); }
