#pragma once

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>

namespace bench {

/// Runs the benchmarks that the command line chooses, with LibTorch on one thread, and returns the exit status.
inline int run_on_one_thread(int argc, char** argv) {
  at::set_num_threads(1);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}

}  // namespace bench
