// The kernels of Compiled beside those that LibTorch has, on one thread. A ratio above 1 means that fulmen's is faster.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <ATen/native/CPUBlas.h>
#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/graph/backends/cpu/backend.hpp>
#include <fulmen/graph/backends/cpu/product.hpp>

#include "support/run.hpp"
#include "support/timing.hpp"

namespace {

namespace graph = fulmen::detail::graph;
namespace cpu = graph::cpu;
using graph::Index;
using torch::Tensor;
using Rivals = std::map<std::string, std::function<void()>>;

std::byte* bytes_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data_ptr()); }

/// They take turns. `work` is what one call does, in operations.
void race(benchmark::State& state, Index work, const std::function<void()>& own, const Rivals& rivals) {
  const Index calls = 1 + (20'000'000 / work);
  const auto seconds_of = [&](const std::function<void()>& call) {
    return bench::cpu_seconds([&] {
      for (Index i = 0; i < calls; ++i) call();
    });
  };
  std::map<std::string, std::vector<double>> turns;
  for ([[maybe_unused]] auto turn : state) {
    const double seconds = seconds_of(own);
    turns["fulmen_G/s"].push_back(static_cast<double>(work * calls) / seconds / 1e9);
    for (const auto& [name, rival] : rivals) turns[name + "/fulmen"].push_back(seconds_of(rival) / seconds);
  }
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
}

/// The arguments are rows, columns, depth, and which factor lies transposed, if any. Two of a linear layer's three
/// products have one. `brgemm` takes none, so it gets a copy from fulmen's own fast transposition.
void product(benchmark::State& state) {
  const Index rows = state.range(0);
  const Index columns = state.range(1);
  const Index depth = state.range(2);
  const Tensor a = state.range(3) == 1 ? torch::randn({depth, rows}).t() : torch::randn({rows, depth});
  const Tensor b = state.range(3) == 2 ? torch::randn({columns, depth}).t() : torch::randn({depth, columns});
  Tensor c = torch::empty({rows, columns});
  const cpu::ElementKernels& kernels = cpu::kernels_for(torch::kFloat);
  const cpu::TileKernel copy = kernels.copy;
  const cpu::Product own{kernels,
                         {rows,
                          columns,
                          depth,
                          {1, 1},
                          {{0}, a.stride(0), a.stride(1)},
                          {{1}, b.stride(0), b.stride(1)},
                          {{2}, columns, 1}}};
  const std::array addresses{bytes_of(a), bytes_of(b), bytes_of(c)};

  const Tensor room = torch::empty({std::max(a.numel(), b.numel())});
  const auto row_major = [&](const Tensor& x) {
    if (x.is_contiguous()) return x.const_data_ptr<float>();
    copy({x.size(0), x.size(1), {{bytes_of(room), x.size(1) * 4, 4}, {bytes_of(x), 4, x.stride(1) * 4}}});
    return room.const_data_ptr<float>();
  };
  const auto brgemm = [&] {
    at::native::cpublas::brgemm(rows, columns, depth, depth, columns, columns, false, row_major(a), row_major(b),
                                c.data_ptr<float>());
  };
  race(state, 2 * rows * columns * depth, [&] { own.run(addresses); },
       {{"mm", [&] { at::mm_out(c, a, b); }}, {"brgemm", brgemm}});
}

void function(benchmark::State& state, graph::Primitive which, Tensor& (*library)(Tensor&, const Tensor&)) {
  constexpr Index count = 4096;
  const Tensor in = torch::rand({count}) * 3;
  Tensor out = torch::empty({count});
  const cpu::TileKernel own = cpu::kernels_for(torch::kFloat).tile(which);
  const cpu::Tile tile{1, count, {{bytes_of(out), 0, 4}, {bytes_of(in), 0, 4}}};
  race(state, count, [&] { own(tile); }, {{"LibTorch", [&] { library(out, in); }}});
}

const std::vector<std::int64_t> transposed{0, 1, 2};

BENCHMARK(product)
    ->ArgsProduct({{32}, {64}, {64}, transposed})
    ->ArgsProduct({{45}, {101}, {37}, transposed})
    ->ArgsProduct({{64}, {256}, {784}, transposed})
    ->ArgsProduct({{256}, {256}, {256}, transposed})
    ->ArgsProduct({{1024}, {1024}, {1024}, transposed})
    ->Iterations(21);
BENCHMARK_CAPTURE(function, exp, graph::Primitive::exp, at::exp_out)->Iterations(21);
BENCHMARK_CAPTURE(function, log, graph::Primitive::log, at::log_out)->Iterations(21);
BENCHMARK_CAPTURE(function, tanh, graph::Primitive::tanh, at::tanh_out)->Iterations(21);
BENCHMARK_CAPTURE(function, sin, graph::Primitive::sin, at::sin_out)->Iterations(21);
BENCHMARK_CAPTURE(function, erf, graph::Primitive::erf, at::erf_out)->Iterations(21);
BENCHMARK_CAPTURE(function, sigmoid, graph::Primitive::sigmoid, at::sigmoid_out)->Iterations(21);

}  // namespace

int main(int argc, char** argv) { return bench::run_on_one_thread(argc, argv); }
