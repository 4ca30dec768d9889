// read_csv beside pandas on a million rows, its time on ten times the columns, and a ShardLoader's memory on ten times
// the data. Files go to the temporary folder.

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <fulmen/base/os/memory.hpp>
#include <fulmen/files.hpp>

#include "../tests/support/files.hpp"
#include "../tests/support/run_program.hpp"
#include "../tests/support/temp_dir.hpp"
#include "support/timing.hpp"

namespace {

using namespace fulmen;

/// Eight columns of numbers, and one of text.
void write_table(const std::filesystem::path& path, int digits) {
  std::ofstream file{path};
  file << "id,note,a,b,c,d,e,f,g\n";
  std::mt19937 random{1};
  for (int row = 0; row < 1'000'000; ++row) {
    std::string line = fmt::format("{},run {}", row, row % 100);
    for (int column = 0; column < 7; ++column)
      line += fmt::format(",{:.{}g}", std::normal_distribution{}(random), digits);
    file << line << '\n';
  }
}

void table(benchmark::State& state) {
  const support::TempDir dir;
  write_table(dir / "rows.csv", static_cast<int>(state.range(0)));
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) {
    const double seconds = bench::wall_seconds([&] {
      benchmark::DoNotOptimize(read_csv(dir / "rows.csv").tensor({"id", "a", "b", "c", "d", "e", "f", "g"}));
    });
    if (!support::run_program(
            {FULMEN_PYTHON, FULMEN_SOURCE_DIR "/bench/peers/pandas_table.py", dir / "rows.csv", dir / "seconds"})) {
      state.SkipWithError("pandas did not run");
      return;
    }
    state.SetIterationTime(seconds);
    ratios.push_back(seconds / std::stod(support::read_bytes(dir / "seconds")));
  }
  state.counters["time/pandas"] = bench::median(ratios);
}

/// Reads ten rows, and asks for every column by its name.
double wide_seconds(int columns) {
  const support::TempDir dir;
  std::vector<std::string> names(columns);
  for (int i = 0; i < columns; ++i) names[i] = fmt::format("gene_{}", i);
  std::string text = fmt::format("{}\n", fmt::join(names, ","));
  for (int row = 0; row < 10; ++row) text += fmt::format("{}\n", fmt::join(std::vector(columns, row + 0.5), ","));
  support::write_bytes(dir / "wide.csv", text);
  return bench::wall_seconds([&] { benchmark::DoNotOptimize(read_csv(dir / "wide.csv").tensor(names)); });
}

void wide_table(benchmark::State& state) {
  std::vector<double> ratios;
  for ([[maybe_unused]] auto turn : state) ratios.push_back(wide_seconds(20'000) / wide_seconds(2000));
  state.counters["20000/2000"] = bench::median(ratios);
}

/// The process's most memory during an epoch over files of 16 MiB.
double epoch_mib(const std::vector<std::filesystem::path>& files) {
  const ShardLoader loader{
      files, [](const auto& path) { return read_npy(path); }, {.batch_size = 256, .shuffle = true}};
  std::int64_t most = 0;
  for ([[maybe_unused]] const auto& batch : loader) most = std::max(most, fulmen::detail::resident_bytes().value_or(0));
  return fulmen::detail::in_mib(most);
}

void shards(benchmark::State& state) {
  const support::TempDir dir;
  std::vector<std::filesystem::path> files;
  const torch::Tensor rows = torch::rand({1 << 16, 64});
  for (int i = 0; i < 120; ++i) write_npy(files.emplace_back(dir / fmt::format("{}.npy", i)), rows);
  for ([[maybe_unused]] auto turn : state) {
    const double small = state.counters["MiB_on_192"] = epoch_mib({files.begin(), files.begin() + 12});
    const double large = state.counters["MiB_on_1920"] = epoch_mib(files);
    state.counters["ratio"] = large / small;
  }
}

BENCHMARK(shards)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(table)->ArgName("digits")->Arg(6)->Arg(17)->Iterations(5)->UseManualTime()->Unit(benchmark::kMillisecond);
BENCHMARK(wide_table)->Iterations(9)->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
