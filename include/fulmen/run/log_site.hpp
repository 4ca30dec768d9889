#pragma once

#include <cstdint>
#include <string_view>

namespace fulmen::detail {

/// What `log` does in a hook.
enum class LogRule : std::uint8_t {
  step,       ///< By default it reports a value per step.
  batch,      ///< By default it takes the mean over the batches.
  epoch,      ///< It gives an epoch value, and never a step value.
  forbidden,  ///< It throws.
};

/// The hook that is running, as far as `log` needs to know.
struct LogSite {
  std::string_view hook;
  LogRule rule;
};

}  // namespace fulmen::detail
