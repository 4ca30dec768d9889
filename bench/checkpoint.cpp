// Saving and loading weights, against a raw write with fsync and a raw read of as many bytes in the same run.
// The weights are 1 GiB, or FULMEN_BENCH_MIB. Files go to the temporary folder.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include <ATen/ATen.h>
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fulmen/base/os/descriptor.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>

#include "../tests/support/temp_dir.hpp"

namespace {

namespace fs = std::filesystem;
using Tensors = std::vector<at::Tensor>;
using fulmen::detail::Descriptor;

constexpr std::int64_t tensor_mib = 64;

const Tensors& weights() {
  static const Tensors tensors = [] {
    const char* mib = std::getenv("FULMEN_BENCH_MIB");
    Tensors made((mib != nullptr ? std::stoll(mib) : 1024) / tensor_mib);
    for (at::Tensor& tensor : made) tensor = at::rand({(tensor_mib << 20) / 4});
    return made;
  }();
  return tensors;
}

void raw_write(const fs::path& path) {
  const Descriptor file{path, O_WRONLY | O_CREAT | O_EXCL, "open"};
  for (const at::Tensor& tensor : weights()) {
    TORCH_CHECK(write(file.get(), tensor.data_ptr(), tensor.nbytes()) == tensor_mib << 20);
  }
  TORCH_CHECK(fsync(file.get()) == 0);
}

Tensors raw_read(const fs::path& path) {
  const Descriptor file{path, O_RDONLY, "open"};
  Tensors tensors;
  for (const at::Tensor& like : weights()) {
    tensors.push_back(at::empty_like(like));
    TORCH_CHECK(read(file.get(), tensors.back().data_ptr(), like.nbytes()) == tensor_mib << 20);
  }
  return tensors;
}

void save(const fs::path& path) { fulmen::write_checkpoint(path, fulmen::State{{"weights", weights()}}); }

void drop_from_cache(const fs::path& path) {
  const Descriptor file{path, O_RDONLY, "open"};
  TORCH_CHECK(posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED) == 0);
}

double seconds(auto work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double peak_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// It runs first, while the process's peak memory is still that of the weights.
void checkpoint_save(benchmark::State& state) {
  const support::TempDir dir;
  weights();
  const double peak_before = peak_mib();
  std::vector<double> ratios;
  for ([[maybe_unused]] auto iteration : state) {
    const double raw = seconds([&] { raw_write(dir / "raw"); });
    fs::remove(dir / "raw");
    const double ours = seconds([&] { save(dir / "a.ckpt"); });
    fs::remove(dir / "a.ckpt");
    state.SetIterationTime(ours);
    ratios.push_back(ours / raw);
  }
  state.counters["vs_raw"] = median(ratios);
  state.counters["extra_MiB"] = peak_mib() - peak_before;
}

void checkpoint_load(benchmark::State& state, bool cached) {
  const support::TempDir dir;
  const fs::path path = dir / "a.ckpt";
  save(path);
  std::vector<double> ratios;
  for ([[maybe_unused]] auto iteration : state) {
    Tensors loaded;
    if (!cached) drop_from_cache(path);
    const double raw = seconds([&] { loaded = raw_read(path); });
    loaded.clear();
    if (!cached) drop_from_cache(path);
    const double ours = seconds([&] { loaded = fulmen::read_checkpoint(path).at("weights").as<Tensors>(); });
    TORCH_CHECK(std::ranges::equal(loaded, weights(), [](const auto& a, const auto& b) { return a.equal(b); }));
    state.SetIterationTime(ours);
    ratios.push_back(ours / raw);
  }
  state.counters["vs_raw"] = median(ratios);
}

BENCHMARK(checkpoint_save)->Iterations(5)->UseManualTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(checkpoint_load, from_disk, false)->Iterations(5)->UseManualTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(checkpoint_load, from_cache, true)->Iterations(5)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace

BENCHMARK_MAIN();
