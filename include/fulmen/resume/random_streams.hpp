#pragma once

#include <optional>

#include <fulmen/base/holders.hpp>
#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/tensor/random.hpp>

// Training draws from the program's stream of random numbers, unless a checkpoint gives it another, or several ranks
// each need their own. In those cases only the hooks that set the run up draw from the program's stream.

namespace fulmen::detail {

/// While it lives, random draws leave no trace in the run or its checkpoints.
class [[nodiscard]] RunDetour {
 public:
  explicit RunDetour(RunState& state);

 private:
  RandomDetour detour_;
  std::optional<ScopedValue<State>> noted_;
};

/// While it lives, draws come from the program's stream. So a hook that splits the data or sets a weight draws the same
/// numbers on every rank, and at every start.
class [[nodiscard]] SetupStream {
 public:
  explicit SetupStream(RunState& state, bool taken = true);

  SetupStream(const SetupStream&) = delete;
  SetupStream& operator=(const SetupStream&) = delete;

  ~SetupStream();

 private:
  RunState* state_ = nullptr;
};

/// Gives each rank a stream of its own, if some would draw the same numbers.
void begin_as_rank(RunState& state, const Ranks& ranks);

/// After a run, ranks go on with the program's stream, so that they split and build alike again.
void end_as_rank(RunState& state);

}  // namespace fulmen::detail
