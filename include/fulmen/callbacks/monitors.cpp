#include <fulmen/base/requirements.hpp>

#include <ATen/DeviceAccelerator.h>

#include <fulmen/base/os/memory.hpp>
#include <fulmen/callbacks/monitors.hpp>

namespace fulmen {

void MemoryMonitor::on_train_batch_end(RunContext& run) const {
  if (!detail::is_logged_update(run)) return;
  if (const auto resident = detail::resident_bytes()) run.log("resident_mib", detail::in_mib(*resident));
  run.log("peak_resident_mib", detail::in_mib(detail::peak_resident_bytes()));
#if FULMEN_DETAIL_LIBTORCH >= 209
  if (!run.device().is_cuda()) return;
  const auto bytes = at::accelerator::getDeviceStats(run.device().index()).allocated_bytes.front();  // all pools
  run.log("device_mib", detail::in_mib(bytes.current));
  run.log("peak_device_mib", detail::in_mib(bytes.peak));
#endif
}

}  // namespace fulmen
