#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <fulmen/core/count.hpp>
#include <fulmen/core/named.hpp>

namespace fulmen {

// [captured-options]
/// How often `Captured` checks, and how much it keeps.
struct CapturedOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count check_every_n_steps = 200;  ///< A recording is checked against an eager step after so many replays.
  Count initial_checks = 2;         ///< And so many times before its first replay.
  Count max_recordings = 8;         ///< Each holds the memory of one step.
};
// [/captured-options]

// [capture-stats]
/// How the training steps of the latest fit ran.
struct CapturedStats {
  std::int64_t eager = 0;                 ///< As under `SingleDevice`.
  std::int64_t recorded = 0;              ///< Eagerly, to make a recording.
  std::int64_t checked = 0;               ///< Eagerly, to check one.
  std::int64_t replayed = 0;              ///< From a recording.
  std::optional<std::string> fallback{};  ///< Why the fit gave up on replay, or failed its last check.
};
// [/capture-stats]

}  // namespace fulmen
