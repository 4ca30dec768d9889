#include <fulmen/policies/ipu/host/generator.hpp>

namespace fulmen::detail::ipu {

namespace {

const bool options_seed_the_host = (seed_host = seed_everything) != nullptr;

}  // namespace

DeviceGenerator::DeviceGenerator(std::optional<std::int64_t> seed, std::int64_t call) {
  if (seed) detour_.emplace(Devices{}, static_cast<std::uint64_t>(call), static_cast<std::uint64_t>(*seed));
}

}  // namespace fulmen::detail::ipu
