// A residual tower that evaluates boards for a search, on one thread: `compile` beside LibTorch and ONNX Runtime. They
// take turns, and each figure is the median of ratios taken within a turn.

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>
#include <unistd.h>

#include <fulmen/compile.hpp>
#include <fulmen/onnx.hpp>

#include "support/peak.hpp"
#include "support/real_networks.hpp"
#include "support/run.hpp"

namespace {

using torch::Tensor;

void tower(benchmark::State& state) {
  torch::nn::Module module;
  auto network = bench::networks::residual_tower(module);
  module.eval();
  const auto forward = [&](const Tensor& boards) { return network(boards); };
  const Tensor boards = torch::randn({state.range(0), 8, 9, 9});
  const auto compiled = fulmen::compile(forward);

  const std::filesystem::path file = std::filesystem::temp_directory_path() / fmt::format("tower-{}.onnx", getpid());
  fulmen::export_onnx(file, forward, boards);
  Ort::Env environment;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session{environment, file.c_str(), options};
  std::filesystem::remove(file);
  const Ort::Value input = Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                                    boards.data_ptr<float>(), boards.numel(), boards.sizes().data(), 4);
  const Ort::AllocatorWithDefaultOptions allocator;
  const std::array names{session.GetInputNameAllocated(0, allocator), session.GetOutputNameAllocated(0, allocator),
                         session.GetOutputNameAllocated(1, allocator)};
  const std::array<const char*, 3> wires{names[0].get(), names[1].get(), names[2].get()};
  const auto in_runtime = [&] { return session.Run(Ort::RunOptions{nullptr}, wires.data(), &input, 1, &wires[1], 2); };

  const Tensor moves = compiled(boards)[0];
  if (!moves.allclose(torch::from_blob(in_runtime()[0].GetTensorMutableData<float>(), moves.sizes()), 0, 1e-4))
    state.SkipWithError("the results differ");
  const auto microseconds = [calls = 1 + (64 / state.range(0))](const auto& call) {
    return 1e6 / static_cast<double>(calls) * bench::cpu_seconds([&] {
             for (std::int64_t i = 0; i < calls; ++i) call();
           });
  };
  const double flops = 2.0 * static_cast<double>(state.range(0)) * 81 * 64 * 9 * (8 + (8 * 64));
  std::map<std::string, std::vector<double>> turns;
  for ([[maybe_unused]] auto turn : state) {
    const double own = turns["compile_us"].emplace_back(microseconds([&] { compiled(boards); }));
    turns["Runtime/compile"].push_back(microseconds(in_runtime) / own);
    turns["share_of_peak"].push_back(flops / bench::peak_flops_per_second() * 1e6 / own);
    const c10::InferenceMode inference;
    turns["LibTorch/compile"].push_back(microseconds([&] { forward(boards); }) / own);
  }
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
}

BENCHMARK(tower)->Arg(1)->Arg(16)->Iterations(11);

}  // namespace

int main(int argc, char** argv) { return bench::run_on_one_thread(argc, argv); }
