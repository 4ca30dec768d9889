#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <fulmen/base/mode.hpp>
#include <fulmen/run/context.hpp>

// Reads a monitor: the logged value that `EarlyStopping`, `ModelCheckpoint` or a schedule follows.

namespace fulmen::detail {

/// The monitor's value, unless it is still at the version `seen`. Only `lightning_compatible` counts a value twice.
/// If it has not been logged and no first validation is ahead, that is an error, or a warning unless `strict`.
std::optional<double> monitored(const RunContext& run, std::string_view owner, std::string_view monitor, bool strict,
                                std::int64_t& seen);

/// Which way a monitor is better, as the user or the metric says.
std::optional<Mode> known_mode(const RunContext& run, std::string_view monitor, std::optional<Mode> given);

/// The same for a monitor that has a value. A plain number is better when lower, unless its name gives cause for doubt.
Mode required_mode(const RunContext& run, std::string_view owner, std::string_view monitor, std::optional<Mode> given);

}  // namespace fulmen::detail
