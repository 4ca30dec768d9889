#pragma once

#include <cstdint>
#include <fstream>
#include <optional>

#include <ATen/DeviceAccelerator.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fulmen/core/context.hpp>

namespace fulmen {
namespace detail {

inline constexpr double bytes_per_mib = 1 << 20;

/// The process's resident memory, where the system tells it through /proc.
inline std::optional<double> resident_mib() {
  std::int64_t size = 0;
  std::int64_t pages = 0;
  if (!(std::ifstream{"/proc/self/statm"} >> size >> pages)) return std::nullopt;
  return static_cast<double>(pages * ::sysconf(_SC_PAGESIZE)) / bytes_per_mib;
}

inline double peak_resident_mib() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return static_cast<double>(usage.ru_maxrss) / bytes_per_mib;
#else
  return static_cast<double>(usage.ru_maxrss) / 1024;
#endif
}

}  // namespace detail

/// Logs this process's `resident_mib` and `peak_resident_mib` every `log_every_n_steps` updates, and on a GPU also
/// `device_mib` and `peak_device_mib`, which count what tensors take.
struct MemoryMonitor {
  void on_train_batch_end(RunContext& run) const {
    if (!run.is_stepping_batch() || run.global_step() % run.options().log_every_n_steps != 0) return;
    if (const auto resident = detail::resident_mib()) run.log("resident_mib", *resident);
    run.log("peak_resident_mib", detail::peak_resident_mib());
    if (!run.device().is_cuda()) return;
    const auto bytes = at::accelerator::getDeviceStats(run.device().index()).allocated_bytes.front();  // all pools
    run.log("device_mib", static_cast<double>(bytes.current) / detail::bytes_per_mib);
    run.log("peak_device_mib", static_cast<double>(bytes.peak) / detail::bytes_per_mib);
  }
};

}  // namespace fulmen
