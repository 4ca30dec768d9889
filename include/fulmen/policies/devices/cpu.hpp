#pragma once

#include <fulmen/protocol/policy_concepts.hpp>

namespace fulmen {

/// Computes on the host. Several devices are so many replicas or processes on the same cores.
class Cpu {
 public:
  Cpu() = default;
  explicit Cpu(const AcceleratorOptions& options) : devices_{detail::checked_devices("Cpu", options)} {}

  /// The host, for every rank.
  [[nodiscard]] c10::Device device(int /*local_rank*/) const { return c10::kCPU; }
  /// The devices asked for.
  [[nodiscard]] int device_count() const { return devices_; }

 private:
  int devices_ = 1;
};

}  // namespace fulmen
