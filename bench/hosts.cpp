// Steps under `Compiled`: of models from Python beside the same in C++, and from Fortran, built with $FC, beside C++.
// They take turns, and each figure is the median of ratios taken within a turn.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>
#include <dlfcn.h>
#include <torch/torch.h>
#include <unistd.h>

#include <fulmen/c_handle.hpp>
#include <fulmen/exported_module.hpp>
#include <fulmen/fulmen.hpp>

#include "support/run.hpp"
#include "support/timing.hpp"

namespace {

namespace nn = torch::nn;
using torch::Tensor;
using Forward = std::function<Tensor(const Tensor&)>;
using Network = std::function<Forward(nn::Module&)>;
using Trainer = fulmen::Trainer<fulmen::Cpu, fulmen::Compiled>;

const std::filesystem::path folder = std::filesystem::temp_directory_path() / fmt::format("fulmen-hosts-{}", getpid());

void shell(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system(fmt::format("cd '{}' && {}", folder.string(), command).c_str()) != 0)
    throw std::runtime_error{command + " has failed"};
}

struct Regressor : fulmen::Module {
  Forward forward;

  explicit Regressor(const Network& network) : forward{network(*this)} {}

  Tensor training_step(const std::tuple<Tensor, Tensor>& batch) {
    Tensor loss = torch::mse_loss(forward(std::get<0>(batch)), std::get<1>(batch));
    log("train_loss", loss);
    return loss;
  }
  auto configure_optimizers() { return fulmen::optim::Adam{parameters()}; }
};

template <class Layer>
auto add(nn::Module& module, Layer layer) {
  return Layer{module.register_module(std::to_string(module.children().size()), std::move(layer))};
}

auto convolution(nn::Module& module, std::int64_t in, std::int64_t out) {
  return add(module, nn::Conv2d{nn::Conv2dOptions{in, out, 3}.padding(1)});
}

Network perceptron(std::int64_t width) {
  return [=](nn::Module& module) -> Forward {
    return [first = add(module, nn::Linear{16, width}), second = add(module, nn::Linear{width, width}),
            last = add(module, nn::Linear{width, 16})](const Tensor& x) mutable {
      return last(second(first(x).relu()).relu());
    };
  };
}

Forward residual(nn::Module& module) {
  const auto normed = [&] {
    return [layer = convolution(module, 16, 16), norm = add(module, nn::BatchNorm2d{16})](const Tensor& x) mutable {
      return norm(layer(x));
    };
  };
  return
      [first = normed(), second = normed()](const Tensor& x) mutable { return (x + second(first(x).relu())).relu(); };
}

/// As PyTorch's `TransformerEncoderLayer` computes it. LibTorch's own compares its inputs on the host.
Forward transformer(nn::Module& module) {
  const auto linear = [&](std::int64_t in, std::int64_t out) { return add(module, nn::Linear{in, out}); };
  const auto norm = [&] { return add(module, nn::LayerNorm{nn::LayerNormOptions{{32}}}); };
  return [in = linear(32, 96), out = linear(32, 32), up = linear(32, 128), down = linear(128, 32), first = norm(),
          second = norm()](const Tensor& x) mutable {
    const std::vector<Tensor> heads = in(x).view({16, 8, 3, 4, 8}).permute({2, 1, 3, 0, 4}).unbind();
    const Tensor mixed = torch::scaled_dot_product_attention(heads[0], heads[1], heads[2]);
    const Tensor y = first(x + out(mixed.permute({2, 0, 1, 3}).reshape(x.sizes())));
    return second(y + down(up(y).relu()));
  };
}

Forward lstm(nn::Module& module) {
  return [layer = add(module, nn::LSTM{32, 32})](const Tensor& x) mutable { return std::get<0>(layer(x)); };
}

Forward unet(nn::Module& module) {
  return [down = convolution(module, 4, 16), bottom = convolution(module, 16, 16),
          out = convolution(module, 32, 4)](const Tensor& x) mutable {
    const Tensor fine = down(x).relu();
    return out(torch::cat({fine, torch::upsample_nearest2d(bottom(torch::max_pool2d(fine, 2)).relu(), {16, 16})}, 1));
  };
}

constexpr int steps_per_turn = 100;

void steps(auto& run, const std::tuple<Tensor, Tensor>& batch) {
  for (int i = 0; i < steps_per_turn; ++i) benchmark::DoNotOptimize(run.step(batch).loss.template item<double>());
}

void compare(benchmark::State& state, const auto& in_cpp, const auto& other) {
  in_cpp();
  other();
  std::vector<double> times;
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    times.push_back(bench::cpu_seconds(in_cpp));
    ratios.push_back(bench::cpu_seconds(other) / times.back());
  }
  state.counters["cpp_us"] = bench::median(times) * 1e6 / steps_per_turn;
  state.counters["over_cpp"] = bench::median(ratios);
}

void from_python(benchmark::State& state, const std::string& name, const Network& network,
                 const std::vector<std::int64_t>& shape) {
  Regressor own{network};
  Regressor exported{[&](nn::Module& module) -> Forward {
    return [file = module.register_module("file", std::make_shared<fulmen::ExportedModule>(folder / (name + ".pt2")))](
               const Tensor& x) { return file->forward(x); };
  }};
  Trainer first;
  Trainer second;
  auto own_run = first.start(own);
  auto exported_run = second.start(exported);
  const std::tuple<Tensor, Tensor> batch{torch::randn(shape), torch::randn(shape)};
  compare(state, [&] { steps(own_run, batch); }, [&] { steps(exported_run, batch); });
}

/// Both start from the same weights, and write checkpoints and a CSV file, as a config does by default.
void from_fortran(benchmark::State& state, int width, int rows) {
  const std::filesystem::path place = folder / std::to_string(width);
  fulmen::seed_everything(0);
  Regressor own{perceptron(width)};
  auto trainer = Trainer{}.with(fulmen::ModelCheckpoint{{.dirpath = place / "cpp", .save_last = true}},
                                fulmen::CsvLogger{place / "cpp"});
  auto run = trainer.start(own);
  std::ofstream{folder / "run.yaml"} << fmt::format(
      "model: {{widths: [16, {0}, {0}, 16]}}\ndevice: cpu\nseed: 0\nfolder: {1}", width, (place / "fortran").string());
  fulmen_trainer* handle = nullptr;
  if (fulmen_create((folder / "run.yaml").c_str(), &handle) != FULMEN_OK) throw std::runtime_error{fulmen_error()};
  const auto in_fortran = reinterpret_cast<void (*)(fulmen_trainer*, const void*, const void*, int, int, int)>(
      dlsym(dlopen((folder / "steps.so").c_str(), RTLD_NOW), "steps"));
  const std::tuple<Tensor, Tensor> batch{torch::randn({rows, 16}), torch::randn({rows, 16})};
  compare(
      state, [&] { steps(run, batch); },
      [&] {
        in_fortran(handle, std::get<0>(batch).data_ptr(), std::get<1>(batch).data_ptr(), 16, rows, steps_per_turn);
      });
  fulmen_destroy(handle);
}

BENCHMARK_CAPTURE(from_python, perceptron, "perceptron", perceptron(64), {32, 16})->Iterations(101);
BENCHMARK_CAPTURE(from_python, residual, "residual", residual, {8, 16, 12, 12})->Iterations(21);
BENCHMARK_CAPTURE(from_python, transformer, "transformer", transformer, {16, 8, 32})->Iterations(21);
BENCHMARK_CAPTURE(from_python, lstm, "lstm", lstm, {16, 16, 32})->Iterations(21);
BENCHMARK_CAPTURE(from_python, unet, "unet", unet, {4, 4, 16, 16})->Iterations(21);
BENCHMARK_CAPTURE(from_fortran, small, 64, 32)->Iterations(301);
BENCHMARK_CAPTURE(from_fortran, medium, 256, 64)->Iterations(41);

}  // namespace

int main(int argc, char** argv) {
  std::filesystem::create_directories(folder);
  shell("'" FULMEN_PYTHON "' -W ignore '" FULMEN_SOURCE_DIR "/bench/peers/exported_networks.py' .");
  shell("${FC:-gfortran} -O2 -shared -fPIC '" FULMEN_SOURCE_DIR "/include/fulmen/fulmen.f90' '" FULMEN_SOURCE_DIR
        "/bench/peers/steps.f90' -o steps.so");
  const int status = bench::run_on_one_thread(argc, argv);
  std::filesystem::remove_all(folder);
  return status;
}
