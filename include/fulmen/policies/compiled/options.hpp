#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>

namespace fulmen {

// [compiled-options]
/// How much `Compiled`, `Captured` or `compile` keeps.
struct CompiledOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count max_recordings = 32;  ///< Each serves one way through the step's code.
};
// [/compiled-options]

// [compiled-stats]
/// How steps or calls ran.
struct CompiledStats {
  std::int64_t eager = 0;                 ///< As under `SingleDevice`.
  std::int64_t recorded = 0;              ///< From a recording that the step made.
  std::int64_t replayed = 0;              ///< From one that was there.
  std::optional<std::string> fallback{};  ///< Why steps keep running eagerly, for as long as they do.
};
// [/compiled-stats]

}  // namespace fulmen
