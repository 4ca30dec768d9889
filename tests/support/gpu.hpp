#pragma once

// What lets one test run on real GPUs, with a LibTorch that has CUDA, and otherwise on the stand-in.

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <torch/torch.h>

#include <fulmen/distributed.hpp>

#ifdef FULMEN_NCCL
#include <c10/cuda/CUDAFunctions.h>
#else
#include "stand_in/devices.hpp"
#include "stand_in/group.hpp"
#endif

namespace support {

#ifdef FULMEN_NCCL

inline constexpr bool on_stand_in = false;
using Nccl = fulmen::Nccl;

/// Collects what makes the host wait while it lives. CUDA's LibTorch can warn of each such call.
class Waits : c10::WarningHandler {
 public:
  Waits() { c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_WARN); }
  ~Waits() override { c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_DISABLED); }
  std::vector<std::string> take() { return std::exchange(waits_, {}); }

 private:
  void process(const c10::Warning& warning) override {
    if (warning.msg().find("synchronizing") != std::string::npos) waits_.push_back(warning.msg());
  }

  std::vector<std::string> waits_;
  c10::WarningUtils::WarningHandlerGuard listening_{this};
};

#else

inline constexpr bool on_stand_in = true;
using Nccl = stand_in::Nccl;

/// Collects what makes the host wait while it lives.
struct Waits {
  Waits() { take(); }
  std::vector<std::string> take() {
    const std::scoped_lock lock{stand_in::mutex};
    return std::exchange(stand_in::counts.waits, {});
  }
};

#endif

inline void need_gpus(int count) {
  if (fulmen::Cuda::available() < count) SKIP("It needs " << count << " GPU(s).");
}

inline c10::Device gpu(int index) { return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)}; }
inline c10::Device current_gpu() { return c10::impl::VirtualGuardImpl{c10::kCUDA}.getDevice(); }

/// How far a result may be from the CPU's. The stand-in runs the CPU's own kernels.
inline double tolerance(double on_hardware = 1e-4) { return on_stand_in ? 0 : on_hardware; }

/// The largest difference between two modules' parameters and buffers, wherever they are.
inline double difference(const torch::nn::Module& a, const torch::nn::Module& b) {
  const auto flat = [](const torch::nn::Module& module) {
    std::vector<torch::Tensor> all;
    for (const auto& weight : fulmen::state_dict(module)) all.push_back(weight->cpu().to(torch::kDouble).flatten());
    return torch::cat(all);
  };
  return (flat(a) - flat(b)).abs().max().item<double>();
}

/// Collects the waits of a fit from its first batch to its last update, by when no report has been due.
struct WaitsInSteps {
  void on_train_batch_start() {
    if (!listening) listening.emplace();
  }
  void on_train_batch_end() { std::ranges::copy(listening->take(), std::back_inserter(found)); }
  void on_train_epoch_end() { listening.reset(); }

  std::optional<Waits> listening;
  std::vector<std::string> found;
};

}  // namespace support
