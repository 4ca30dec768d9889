// Samples per second of Ddp on 1 and 2 ranks, at one thread each, beside PyTorch's DDP on the same work. Then
// the speed and peak memory of Sharded, beside Ddp and PyTorch's ZeroRedundancyOptimizer. The contenders take turns,
// and ratios are taken within a turn. It needs two idle cores.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/base/os/memory.hpp>
#include <fulmen/distributed.hpp>
#include <fulmen/fulmen.hpp>

#include "../tests/support/temp_dir.hpp"
#include "support/timing.hpp"

namespace {

using namespace fulmen;
using Clock = std::chrono::steady_clock;
using Batch = std::tuple<torch::Tensor, torch::Tensor>;
using Words = std::vector<std::string>;

struct Timed : Module {
  Timed(const std::vector<std::int64_t>& widths, std::int64_t untimed) : warm_up{untimed} {
    for (std::size_t i = 1; i < widths.size(); ++i) {
      if (i > 1) net->push_back(torch::nn::ReLU{});
      net->push_back(torch::nn::Linear{widths[i - 1], widths[i]});
    }
  }

  torch::Tensor training_step(const Batch& batch) {
    return torch::nn::functional::cross_entropy(net->forward(std::get<0>(batch)), std::get<1>(batch));
  }
  auto configure_optimizers() { return optim::AdamW{parameters(), {.lr = 1e-3}}; }
  void on_train_batch_end() { (context().global_step() <= warm_up ? start : end) = Clock::now(); }

  torch::nn::Sequential net = register_module("net", torch::nn::Sequential{});
  std::int64_t warm_up;
  Clock::time_point start;
  Clock::time_point end;
};

/// The arguments are the batch size of each rank, the untimed steps, the timed steps, and the layers' widths.
template <class Strategy>
void train_as_rank(const Words& arguments) {
  std::vector<std::int64_t> numbers;
  for (const std::string& word : arguments) numbers.push_back(std::stoll(word));
  const auto [batch_size, warm_up, steps] = std::tuple{numbers.at(0), numbers.at(1), numbers.at(2)};
  const std::vector widths(numbers.begin() + 3, numbers.end());

  seed_everything(0);
  Timed model{widths, warm_up};
  Trainer<Cpu, Strategy> trainer{{.max_epochs = 1}};
  const std::int64_t per_step = batch_size * trainer.accelerator().world_size();
  const std::int64_t rows = (warm_up + steps) * per_step;
  const Batch data{torch::randn({rows, widths.front()}), torch::randint(widths.back(), {rows}, torch::kLong)};
  trainer.fit(model, TensorLoader{data, {.batch_size = batch_size, .shuffle = true}});
  const std::chrono::duration<double> elapsed = model.end - model.start;
  const auto peaks = trainer.accelerator().all_gather(fulmen::detail::in_mib(fulmen::detail::peak_resident_bytes()));
  fmt::print("{} {}\n", static_cast<double>(steps * per_step) / elapsed.count(), std::ranges::max(peaks));
}

struct Result {
  double samples_per_second = 0;
  double peak_mib = 0;  ///< Of the rank that needs most.
};

Result measure_job(Words command, const Words& work, int ranks) {
  const support::TempDir logs;
  command.insert(command.end(), work.begin(), work.end());
  launch_command(command,
                 {.environment = {{"GLOO_SOCKET_IFNAME", "lo"}, {"MKL_NUM_THREADS", "1"}, {"OMP_NUM_THREADS", "1"}},
                  .log_dir = logs.path(),
                  .processes = ranks,
                  .time_limit = std::chrono::minutes{5}});
  std::ifstream log{logs / "rank0.log"};
  std::string last;
  for (std::string line; std::getline(log, line);) last = line;
  return {std::stod(last), std::stod(last.substr(last.find(' ')))};
}

Words ours(const char* strategy) { return {std::filesystem::read_symlink("/proc/self/exe").string(), strategy}; }
Words theirs(const char* strategy) { return {"python3", FULMEN_SOURCE_DIR "/bench/peers/pytorch_ddp.py", strategy}; }

void ddp(benchmark::State& state, const Words& work) {
  std::map<std::string, std::vector<double>> turns;
  const auto measure = [&](const std::string& name, const Words& command, int ranks) {
    return turns[fmt::format("{}_{}", name, ranks)].emplace_back(measure_job(command, work, ranks).samples_per_second);
  };
  for ([[maybe_unused]] auto turn : state) {
    const double their_one = measure("pytorch", theirs("ddp"), 1);
    const double one = measure("fulmen", ours("ddp"), 1);
    const double two = measure("fulmen", ours("ddp"), 2);
    const double their_two = measure("pytorch", theirs("ddp"), 2);
    turns["fulmen_2/1"].push_back(two / one);
    turns["pytorch_2/1"].push_back(their_two / their_one);
    turns["fulmen/pytorch_1"].push_back(one / their_one);
    turns["fulmen/pytorch_2"].push_back(two / their_two);
  }
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
}

void sharded(benchmark::State& state, const Words& work, int ranks) {
  std::map<std::string, std::vector<double>> turns;
  for ([[maybe_unused]] auto turn : state) {
    const Result replicated = measure_job(ours("ddp"), work, ranks);
    const auto add = [&](const std::string& name, const Result& result) {
      turns[name + "_MiB"].push_back(result.peak_mib);
      turns[name + "_speed/ddp"].push_back(result.samples_per_second / replicated.samples_per_second);
    };
    turns["ddp_MiB"].push_back(replicated.peak_mib);
    add("sharded", measure_job(ours("sharded"), work, ranks));
    add("pytorch_zero", measure_job(theirs("sharded"), work, ranks));
  }
  for (const auto& [name, values] : turns) state.counters[name] = bench::median(values);
}

/// 50 million weights.
Words deep() {
  Words work{"64", "2", "6"};
  work.insert(work.end(), 13, "2048");
  work.emplace_back("10");
  return work;
}

BENCHMARK_CAPTURE(sharded, two_ranks, deep(), 2)->Iterations(3);
BENCHMARK_CAPTURE(sharded, four_ranks, deep(), 4)->Iterations(1);
BENCHMARK_CAPTURE(ddp, mlp, Words{"64", "20", "400", "784", "256", "128", "10"})->Iterations(3);
BENCHMARK_CAPTURE(ddp, compute_bound, Words{"2048", "3", "20", "256", "512", "512", "512", "10"})->Iterations(3);

}  // namespace

int main(int argc, char** argv) {
  if (detect_cluster()) {
    const Words work{argv + 2, argv + argc};
    std::string{argv[1]} == "sharded" ? train_as_rank<Sharded<>>(work) : train_as_rank<Ddp<>>(work);
    return 0;
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
