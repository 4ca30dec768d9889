// Exported C, built with $CC at -O2 -march=native: policies on one row beside ONNX Runtime, and a training step beside
// `Compiled`. They take turns, and each figure is the median of ratios taken within a turn.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <onnxruntime/core/session/onnxruntime_cxx_api.h>
#include <unistd.h>

#include <fulmen/compile.hpp>
#include <fulmen/export_c.hpp>
#include <fulmen/onnx.hpp>

#include "support/networks.hpp"
#include "support/run.hpp"
#include "support/timing.hpp"
#include "support/workloads.hpp"

namespace {

using torch::Tensor;
using Tensors = std::vector<Tensor>;
using Call = void (*)(void* const* arrays);
using Figures = std::map<std::string, std::vector<double>>;

const std::filesystem::path folder =
    std::filesystem::temp_directory_path() / fmt::format("fulmen-exported-{}", getpid());

/// A function with these statements, which find the exported model's arrays in `a`.
Call built(const std::string& statements) {
  static int count = 0;
  const std::filesystem::path library = folder / fmt::format("model{}.so", count++);
  std::ofstream{folder / "call.c"} << "#include \"model.h\"\nvoid call(void* const* a) { " << statements << " }\n";
  const std::string command =
      fmt::format("cd '{}' && ${{CC:-cc}} -O2 -march=native -shared -fPIC call.c model.c -lm -o '{}'", folder.string(),
                  library.string());
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system(command.c_str()) != 0) throw std::runtime_error{"the C does not compile"};
  return reinterpret_cast<Call>(dlsym(dlopen(library.c_str(), RTLD_NOW), "call"));
}

double microseconds(const auto& call) {
  constexpr int calls = 2000;
  return 1e6 / calls * bench::cpu_seconds([&] {
           for (int i = 0; i < calls; ++i) call();
         });
}

void report(benchmark::State& state, const Figures& turns) {
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
}

/// ONNX Runtime gets fixed sizes, and arrays that are bound once.
void compare_with_runtime(benchmark::State& state, const std::function<Tensors(const Tensors&)>& policy,
                          const Tensors& inputs) {
  const torch::NoGradGuard no_grad;
  fulmen::export_c(folder / "model", policy, inputs);
  fulmen::export_onnx(folder / "model.onnx", {}, policy, inputs);
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session{environment, (folder / "model.onnx").c_str(), options};
  Ort::IoBinding binding{session};

  const Tensors expected = policy(inputs);
  Tensors all = inputs;
  for (const Tensor& result : expected) all.push_back(torch::zeros_like(result));
  std::vector<void*> arrays;
  std::string arguments;
  for (const Tensor& tensor : all) {
    const std::size_t i = arrays.size();
    arrays.push_back(tensor.data_ptr());
    arguments += fmt::format(", a[{}]", i);
    const Ort::Value value =
        Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                 tensor.data_ptr<float>(), tensor.numel(), tensor.sizes().data(), tensor.dim());
    i < inputs.size() ? binding.BindInput(session.GetInputNames()[i].c_str(), value)
                      : binding.BindOutput(session.GetOutputNames()[i - inputs.size()].c_str(), value);
  }
  const Call call = built(fmt::format("static model_work work; model_run(&work{});", arguments));
  const Ort::RunOptions run_options;
  const auto checked = [&](const auto& contender) {
    all[inputs.size()].zero_();
    const double time = microseconds(contender);
    if (!all[inputs.size()].allclose(expected[0], 0, 1e-5)) state.SkipWithError("the results differ");
    return time;
  };
  Figures turns;
  for ([[maybe_unused]] auto turn : state) {
    const double own = turns["C_us"].emplace_back(checked([&] { call(arrays.data()); }));
    turns["Runtime/C"].push_back(checked([&] { session.Run(run_options, binding); }) / own);
  }
  report(state, turns);
}

void perceptron(benchmark::State& state, bench::networks::Activation activation) {
  torch::nn::Module module;
  auto layers = bench::networks::stack(module, "layer", {48, 128, 128, 12}, activation);
  compare_with_runtime(state, [&](const Tensors& x) { return Tensors{layers(x[0])}; }, {torch::randn({1, 48})});
}

void lstm(benchmark::State& state) {
  const std::int64_t width = state.range(0);
  torch::nn::LSTM memory{48, width};
  torch::nn::Linear head{width, 12};
  const auto policy = [&](const Tensors& x) {
    const auto [hidden, next] = memory(x[0], std::tuple{x[1], x[2]});
    return Tensors{head(hidden), get<0>(next), get<1>(next)};
  };
  compare_with_runtime(state, policy,
                       {torch::randn({1, 1, 48}), torch::randn({1, 1, width}), torch::randn({1, 1, width})});
}

void training(benchmark::State& state) {
  const bench::Workload tiny = bench::tiny();
  bench::Perceptron model{tiny};
  const auto inputs = tiny.inputs.split(tiny.batch_size);
  const auto labels = tiny.labels.split(tiny.batch_size);
  fulmen::export_training_c(folder / "model", model, bench::Batch{inputs[0], labels[0]});
  const Call call = built(
      "static model_state state; if (!state.updates) model_init(&state); *(float*)a[2] = model_step(&state, a[0], "
      "a[1]);");
  fulmen::Trainer<fulmen::Cpu, fulmen::Compiled> trainer;
  auto run = trainer.start(model);
  float loss = 0;
  std::size_t steps_in_c = 0;
  const auto in_c = [&] {
    const std::size_t i = steps_in_c++ % inputs.size();
    call(std::array<void*, 3>{inputs[i].data_ptr(), labels[i].data_ptr(), &loss}.data());
  };
  const auto compiled = [&] {
    const auto i = static_cast<std::size_t>(run.global_step()) % inputs.size();
    return run.step(bench::Batch{inputs[i], labels[i]}).loss.item<float>();
  };
  in_c();
  if (std::abs(compiled() - loss) > 1e-5) state.SkipWithError("the losses differ");
  Figures turns;
  for ([[maybe_unused]] auto turn : state) {
    const double own = turns["C_us"].emplace_back(microseconds(in_c));
    turns["C/Compiled"].push_back(own / microseconds(compiled));
  }
  run.finish();
  report(state, turns);
}

Tensor plain_elu(const Tensor& x) { return torch::elu(x); }

BENCHMARK_CAPTURE(perceptron, relu, torch::relu)->Iterations(21);
BENCHMARK_CAPTURE(perceptron, elu, plain_elu)->Iterations(21);
BENCHMARK_CAPTURE(perceptron, tanh, torch::tanh)->Iterations(21);
BENCHMARK(lstm)->Arg(64)->Arg(128)->Arg(256)->Iterations(21);
BENCHMARK(training)->Iterations(21);

}  // namespace

int main(int argc, char** argv) {
  const int status = bench::run_on_one_thread(argc, argv);
  std::filesystem::remove_all(folder);
  return status;
}
