#pragma once

#include <optional>

#include <fulmen/base/holders.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

/// While it lives, and if it is `taken`, random draws leave no trace in the run or its checkpoints.
class [[nodiscard]] RunDetour {
 public:
  RunDetour(RunState& state, bool taken) {
    if (!taken) return;
    detour_.emplace(state.setup.placement.devices);
    if (state.main_random.is_none()) noted_.emplace(state.main_random, detour_->main_stream());
  }

 private:
  std::optional<RandomDetour> detour_;
  std::optional<ScopedValue<State>> noted_;
};

}  // namespace fulmen::detail
