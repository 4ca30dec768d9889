#include <fulmen/policies/devices/cpu.hpp>

namespace fulmen {

Cpu::Cpu(const AcceleratorOptions& options) : devices_{detail::checked_devices("Cpu", options)} {}

}  // namespace fulmen
