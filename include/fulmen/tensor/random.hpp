#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <ATen/Context.h>
#include <fmt/format.h>

#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Seeds LibTorch's generators on all devices. Loaders made afterwards take their seeds from there.
void seed_everything(std::uint64_t seed);

namespace detail {

std::uint64_t present_seed();

/// What the program has done about seeds.
struct Seeding {
  /// While the host's generator has this seed, nobody has chosen one. LibTorch starts each process with another.
  std::atomic<std::uint64_t> unchosen = present_seed();
  std::atomic<std::uint64_t> calls = 0;   ///< Of `seed_everything`.
  std::atomic<std::uint64_t> latest = 0;  ///< Its argument.
};

inline Seeding seeding;

/// Whether the program has seeded the generators, with `seed_everything` or through LibTorch.
inline bool is_seeded() { return present_seed() != seeding.unchosen; }

/// SplitMix64's finalizer. Every bit of both inputs reaches the low 32 bits, which are all that LibTorch uses.
constexpr std::uint64_t mix_seed(std::uint64_t seed, std::uint64_t salt) noexcept {
  std::uint64_t mixed = seed + (0x9e3779b97f4a7c15ULL * (salt + 1));
  mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111ebULL;
  return mixed ^ (mixed >> 31U);
}

/// A seed drawn from LibTorch's global generator.
std::uint64_t draw_seed();

/// The devices on which a process computes. The host need not be listed.
using Devices = std::vector<c10::Device>;

/// Calls `visitor(name, generator)` with the locked global generators of the host and of the devices. A name tells a
/// device's place in the list, since a resumed run may have other GPUs.
template <class Visitor>
void for_each_generator(const Devices& devices, Visitor visitor) {
  const auto visit = [&](c10::Device owner, std::size_t place) {
    at::Generator generator = at::globalContext().defaultGenerator(owner);
    const std::scoped_lock lock{generator.mutex()};
    const std::string type = c10::DeviceTypeName(owner.type(), /*lower_case=*/true);
    visitor(place == 0 ? type : fmt::format("{}+{}", type, place), generator);
  };
  const bool was_seeded = is_seeded();
  visit(c10::kCPU, 0);
  if (!was_seeded) seeding.unchosen = present_seed();  // a seed that fulmen sets is not the program's choice
  for (std::size_t place = 0; place < devices.size(); ++place) {
    if (!devices[place].is_cpu() && !devices[place].is_meta()) visit(devices[place], place);
  }
}

State random_state(const Devices& devices);

void set_random_state(const Devices& devices, const State& state);

/// A hash of a generator's state.
std::uint64_t digest_of_state(const at::Tensor& state);

/// While it lives the global generators give another stream of numbers, and then they go on where they were. So what
/// is drawn meanwhile changes nothing that follows, and no thread sees a number twice, as it would after a rewind.
class [[nodiscard]] RandomDetour {
 public:
  /// A stream that no earlier detour of this process has taken.
  explicit RandomDetour(const Devices& devices) : RandomDetour{devices, ++taken} {}

  /// The stream follows from `salt` and the generators' state, or from `seed` if that is given.
  RandomDetour(const Devices& devices, std::uint64_t salt, std::optional<std::uint64_t> seed = {});
  RandomDetour(const RandomDetour&) = delete;
  RandomDetour& operator=(const RandomDetour&) = delete;
  ~RandomDetour();

  /// Where the generators will go on.
  [[nodiscard]] const State& main_stream() const { return before_; }

 private:
  static inline std::atomic<std::uint64_t> taken = 0;

  Devices devices_;
  State before_;
};

}  // namespace detail
}  // namespace fulmen
