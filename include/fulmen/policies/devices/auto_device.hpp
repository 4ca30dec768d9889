#pragma once

#include <concepts>
#include <optional>
#include <variant>

#include <fulmen/policies/devices/cpu.hpp>
#include <fulmen/policies/devices/cuda.hpp>

namespace fulmen {

/// `Cuda` if the machine has a GPU when the program runs, and `Cpu` otherwise.
class AutoDevice {
 public:
  AutoDevice() : AutoDevice(AcceleratorOptions{}) {}
  explicit AutoDevice(const AcceleratorOptions& options)
      : chosen_{Cuda::available() > 0 ? Choice{Cuda{options}} : Choice{Cpu{options}}} {}
  /// Uses the one that your program has chosen.
  template <class Chosen>
    requires std::same_as<Chosen, Cpu> || std::same_as<Chosen, Cuda>
  explicit AutoDevice(Chosen chosen) : chosen_{chosen} {}

  /// The chosen accelerator's device.
  [[nodiscard]] c10::Device device(int local_rank) const;
  /// The devices asked for.
  [[nodiscard]] int device_count() const;

  /// The stream that `Cuda` was given.
  [[nodiscard]] std::optional<c10::Stream> stream() const;

 private:
  using Choice = std::variant<Cpu, Cuda>;
  Choice chosen_;
};

}  // namespace fulmen
