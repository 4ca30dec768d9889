#pragma once

#include <fulmen/base/requirements.hpp>

#include <fulmen/run/context.hpp>

namespace fulmen {
/// Logs this process's `resident_mib` and `peak_resident_mib` every `log_every_n_steps` updates, and on a GPU also
/// `device_mib` and `peak_device_mib`, which count what tensors take (from LibTorch 2.9 on).
struct MemoryMonitor {
  void on_train_batch_end(RunContext& run) const;
};

}  // namespace fulmen
